#include "cache/page_list.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace sinkwell::detail {

PageList::PageList(PagePool& pool, const CheckedLayer& layer)
    : pool_(&pool),
      layer_(&layer),
      grid_(layer.rule),
      page_bytes_(pool.store().page_bytes(layer.spec)) {}

PageList::PageList(const PageList& other, Range keys, Holder holder)
    : pool_(other.pool_),
      layer_(other.layer_),
      grid_(other.grid_),
      page_bytes_(other.page_bytes_),
      holder_(holder),
      recycled_(pages_before(keys.begin)) {
  const PageView from = other.view();
  pages_.resize(static_cast<std::size_t>(pages_of(keys)));
  for (Index i = 0; i < std::ssize(pages_); ++i) {
    pages_[i] = from[i < grid_.sink_cells() ? i : i + recycled_];
    pool_->retain(pages_[i], holder_);
  }
}

PageList::~PageList() {
  for (std::byte* page : pages_) release(page);
}

Index PageList::end_page() const { return std::ssize(pages_) + recycled_; }

Index PageList::pages_before(Index key) const { return grid_.cell_of(key) - grid_.sink_cells(); }

Index PageList::pages_of(Range keys) const {
  return grid_.cells_of({0, keys.end}).end - pages_before(keys.begin);
}

void PageList::restore(Range keys) {
  recycled_ = pages_before(keys.begin);
  grow(keys.end);
}

bool PageList::writes_to_last(Range positions) const {
  return !positions.empty() && grid_.cell_of(positions.begin) < end_page();
}

bool PageList::is_shared(std::byte* page) const {
  return pool_->holders(page, Holder::sequence) > 1;
}

bool PageList::must_copy_last(Range positions) const {
  return writes_to_last(positions) && is_shared(pages_.back());
}

bool PageList::leaves_page(Range positions) const {
  return writes_to_last(positions) && !is_shared(pages_.back()) &&
         pool_->holders(pages_.back(), Holder::checkpoint) > 0;
}

bool PageList::has_idle_page() const {
  return std::ranges::any_of(
      pages_, [this](std::byte* page) { return pool_->holders(page, Holder::sequence) == 0; });
}

Index PageList::own_pages() const {
  return std::ranges::count_if(pages_, [this](std::byte* page) { return !is_shared(page); });
}

Index PageList::pages_needed(Range positions) const {
  if (positions.empty()) return 0;
  return grid_.cells_of(positions).end - end_page() + (must_copy_last(positions) ? 1 : 0);
}

void PageList::reserve(Range positions) {
  const bool leaves = leaves_page(positions);
  if (leaves || must_copy_last(positions)) {
    std::byte* copy = pool_->take(page_bytes_);
    pool_->store().copy_tokens(layer_->spec, pages_.back(), copy, grid_.slot_of(positions.begin));
    replaced_ = std::exchange(pages_.back(), copy);
    // The copy serves an abort as well. So checkpoints never change what a step has in use.
    if (leaves) release(std::exchange(replaced_, nullptr));
  }
  grow(positions.end);
}

void PageList::grow(Index length) {
  const Index end = grid_.cells_of({0, length}).end;
  while (end_page() < end) {
    // Room first, so that no page is ever taken without a place in the list.
    if (pages_.size() == pages_.capacity()) pages_.reserve(2 * pages_.size() + 1);
    pages_.push_back(pool_->take(page_bytes_));
  }
}

// A node's index is at least its depth, so going down the path overwrites none that is yet to move.
void PageList::close_up(Index length, std::span<const Index> path) noexcept {
  const PageView pages = view();
  for (Index depth = 0; depth < std::ssize(path); ++depth) {
    if (path[depth] == depth) continue;
    const Index from = length + path[depth];
    const Index to = length + depth;
    pool_->store().copy_token(layer_->spec, pages[grid_.cell_of(from)], grid_.slot_of(from),
                              pages[grid_.cell_of(to)], grid_.slot_of(to));
  }
}

void PageList::commit(Index length, Index oldest_key) noexcept {
  if (replaced_ != nullptr) release(std::exchange(replaced_, nullptr));
  roll_back(length);
  const Index stale = pages_before(oldest_key) - recycled_;
  if (stale <= 0) return;
  const auto first = pages_.begin() + grid_.sink_cells();
  std::for_each(first, first + stale, [this](std::byte* page) { release(page); });
  pages_.erase(first, first + stale);
  recycled_ += stale;
}

void PageList::roll_back(Index length) noexcept {
  const Index end = grid_.cells_of({0, length}).end;
  while (end_page() > end) {
    release(pages_.back());
    pages_.pop_back();
  }
  if (replaced_ != nullptr) {
    release(std::exchange(pages_.back(), std::exchange(replaced_, nullptr)));
  }
}

}  // namespace sinkwell::detail
