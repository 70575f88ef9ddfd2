#include "backends/gpu/page_tables.h"

#include <algorithm>
#include <bit>
#include <iterator>

namespace sinkwell::gpu {
namespace {

constexpr Index kSmallestMirror = Index{1} << 13;
constexpr Index kFewWords = Index{1} << 16;
constexpr Index kFirstSteps = 2;

}  // namespace

OwnPages PageTables::table_of(const PageView& pages) {
  if (pages.ids.empty()) return {};
  const auto ring = static_cast<Index>(std::bit_ceil(pages.ids.size()));
  const Index words = std::min(pages.sink_pages, ring) + ring;
  Table& table = tables_[pages.ids.data()];
  if (table.words < words) table = cut(words);
  const OwnPages own{table.mirror->at<Index>(table.first), ring - 1};
  for (Index i = 0; i < std::ssize(pages.ids); ++i) {
    const Index cell = i < pages.sink_pages ? i : i + pages.recycled;
    table.mirror->put(table.first + own.entry_of(cell, pages.sink_pages),
                      reinterpret_cast<Index>(pages[cell]));
  }
  return own;
}

PageTables::Table PageTables::cut(Index words) {
  for (; current_ < mirrors_.size() && mirrors_[current_].size() - cut_ < words; ++current_)
    cut_ = 0;
  if (current_ == mirrors_.size()) {
    mirrors_.emplace_back(
        allocator_,
        std::max(words, mirrors_.empty() ? kSmallestMirror : 2 * mirrors_.back().size()));
  }
  const Table table{&mirrors_[current_], cut_, words};
  cut_ += words;
  words_ += words;
  return table;
}

// What the first steps after forgetting have made is what is in use. Forgetting at four times that
// bounds both the memory and the work of making the tables again.
void PageTables::begin_step() {
  if (steps_ <= kFirstSteps) most_words_ = std::max(4 * words_, kFewWords);
  if (words_ > most_words_) forget();
  ++steps_;
}

void PageTables::trim() noexcept {
  forget();
  mirrors_.clear();
}

void PageTables::forget() noexcept {
  tables_.clear();
  current_ = 0;
  cut_ = words_ = steps_ = 0;
  ++generation_;
}

}  // namespace sinkwell::gpu
