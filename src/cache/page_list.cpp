#include "cache/page_list.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <utility>

namespace sinkwell::detail {

PageList::~PageList() {
  for (const PageId page : pages_) release(page);
}

std::uint64_t PageList::new_stamp() noexcept {
  static std::atomic<std::uint64_t> stamps = 0;
  return stamps.fetch_add(1, std::memory_order_relaxed) + 1;
}

Index PageList::end_page() const { return std::ssize(pages_) + recycled_; }

void PageList::restore(Range keys, std::span<Page* const> shared) {
  recycled_ = pages_before(keys.begin);
  pages_.reserve(shared.size());
  for (Page* page : shared) {
    if (page != nullptr) pool_->retain(*page);
    pages_.push_back(page != nullptr ? page->id : pool_->take(page_bytes_));
  }
  stamp_ = new_stamp();
  grow(keys.end);
}

bool PageList::writes_to_last(Range positions) const {
  return !positions.empty() && grid_.cell_of(positions.begin) < end_page();
}

bool PageList::is_shared(PageId page) const { return pool_->page(page).sequences > 1; }

bool PageList::must_copy_last(Range positions) const {
  return writes_to_last(positions) && is_shared(pages_.back());
}

Page* PageList::kept_last(Range positions) const {
  if (!writes_to_last(positions)) return nullptr;
  Page& last = pool_->page(pages_.back());
  return last.sequences == 1 && last.is_kept() ? &last : nullptr;
}

Page* PageList::contested_page(Range positions) const {
  Page* last = kept_last(positions);
  const bool overwrites =
      last != nullptr && (last->followers > 0 || positions.begin < last->kept_end);
  return overwrites ? last : nullptr;
}

Index PageList::own_pages() const {
  return std::ranges::count_if(pages_, [this](PageId page) { return !is_shared(page); });
}

Index PageList::pages_needed(Range positions) const {
  if (positions.empty()) return 0;
  return grid_.cells_of(positions).end - end_page() + (must_copy_last(positions) ? 1 : 0);
}

PageId PageList::copy_last(Index length) {
  const PageId copy = pool_->take(page_bytes_);
  pool_->store().copy_tokens(layer_->spec, pages_.back(), copy, grid_.slot_of(length));
  stamp_ = new_stamp();
  return std::exchange(pages_.back(), copy);
}

// A copy that is made for checkpoints serves an abort as well, so the original is let go at once,
// and checkpoints never change what a step has in use.
void PageList::reserve(Range positions, Index& spare) {
  Page* kept = kept_last(positions);
  if (kept == nullptr) {
    if (must_copy_last(positions)) replaced_ = copy_last(positions.begin);
  } else if (contested_page(positions) != nullptr) {
    release(copy_last(positions.begin));
  } else if (spare >= page_bytes_) {
    release(copy_last(positions.begin));
    spare -= page_bytes_;
    kept->heir = heir_ = pages_.back();
    extended_ = kept;
  } else {
    kept->is_written = true;
    extended_ = kept;
  }
  if (writes_to_last(positions)) pool_->page(pages_.back()).await_borrowers();
  grow(positions.end);
}

void PageList::rejoin() noexcept {
  if (extended_ == nullptr) return;
  if (heir_ == kNoPage) {
    extended_->is_written = false;
  } else if (extended_->heir == heir_) {
    pool_->pass_to_heir(*extended_);
  }
  extended_ = nullptr;
  heir_ = kNoPage;
}

void PageList::grow(Index length) {
  const Index end = cells_to(length);
  while (end_page() < end) {
    stamp_ = new_stamp();
    // Room first, so that no page is ever taken without a place in the list.
    if (pages_.size() == pages_.capacity()) pages_.reserve(2 * pages_.size() + 1);
    pages_.push_back(pool_->take(page_bytes_));
  }
}

// A node's index is at least its depth, so going down the path overwrites none that is yet to move.
void PageList::close_up(Index length, std::span<const Index> path) noexcept {
  for (Index depth = 0; depth < std::ssize(path); ++depth) {
    if (path[depth] == depth) continue;
    const Index from = length + path[depth];
    const Index to = length + depth;
    pool_->store().copy_token(layer_->spec, id_of(grid_.cell_of(from)), grid_.slot_of(from),
                              id_of(grid_.cell_of(to)), grid_.slot_of(to));
    pool_->store().summarise(*layer_, id_of(grid_.cell_of(to)), {to, to + 1});
  }
}

void PageList::commit(Index length, Index oldest_key) noexcept {
  if (replaced_ != kNoPage) release(std::exchange(replaced_, kNoPage));
  roll_back(length);
  const Index stale = pages_before(oldest_key) - recycled_;
  if (stale <= 0) return;
  const auto first = pages_.begin() + grid_.sink_cells();
  std::for_each(first, first + stale, [this](PageId page) { release(page); });
  pages_.erase(first, first + stale);
  recycled_ += stale;
  stamp_ = new_stamp();
}

void PageList::roll_back(Index length) noexcept {
  rejoin();
  const Index end = cells_to(length);
  while (end_page() > end) {
    release(pages_.back());
    pages_.pop_back();
    stamp_ = new_stamp();
  }
  if (replaced_ != kNoPage) {
    release(std::exchange(pages_.back(), std::exchange(replaced_, kNoPage)));
    stamp_ = new_stamp();
  }
}

}  // namespace sinkwell::detail
