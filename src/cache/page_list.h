#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "cache/page_pool.h"
#include "core/grid.h"
#include "core/layer.h"
#include "core/page_view.h"

namespace sinkwell::detail {

/// One sequence's pages for one layer. Full attention, rings, sink tokens and forks are all this
/// one list: it grows at the end, and loses pages that follow the sink pages.
class PageList {
 public:
  PageList(PagePool& pool, const CheckedLayer& layer);
  /// Shares the pages that hold the sink tokens before `keys.end`, and the other `keys`.
  PageList(const PageList& other, Range keys, Holder holder);
  PageList(const PageList&) = delete;
  PageList(PageList&& other) noexcept = default;
  PageList& operator=(const PageList&) = delete;
  PageList& operator=(PageList&&) = delete;
  ~PageList();

  [[nodiscard]] PageView view() const { return {pages_, grid_.sink_cells(), recycled_}; }
  [[nodiscard]] Index page_bytes() const { return page_bytes_; }
  [[nodiscard]] const Rule& rule() const { return layer_->rule; }

  /// How many pages `restore` would take.
  [[nodiscard]] Index pages_of(Range keys) const;
  /// Gives an empty list pages, of any contents, for the sink tokens and these other `keys`.
  void restore(Range keys);

  /// How many of its pages no other sequence holds.
  [[nodiscard]] Index own_pages() const;
  /// Whether it has a page that no sequence holds.
  [[nodiscard]] bool has_idle_page() const;
  /// How many pages `reserve` would add to those in use. `positions` starts at the sequence's
  /// length.
  [[nodiscard]] Index pages_needed(Range positions) const;
  /// Whether it would also copy its last page, only to leave the original to checkpoints.
  [[nodiscard]] bool leaves_page(Range positions) const;
  /// Gives `positions` pages that nobody else holds. Followed by `commit` or `roll_back`, also if
  /// it throws.
  void reserve(Range positions);
  /// Moves the nodes of `path` to their positions, in a tree that was stored from `length` on.
  void close_up(Index length, std::span<const Index> path) noexcept;
  /// Keeps the reserved pages that `length` tokens need, and recycles those that only hold keys
  /// before `oldest_key`.
  void commit(Index length, Index oldest_key) noexcept;
  /// Undoes `reserve`, if there was one, and drops the pages that `length` tokens do not need.
  void roll_back(Index length) noexcept;

 private:
  [[nodiscard]] Index end_page() const;
  /// How many pages lie between the sink pages and that of `key`.
  [[nodiscard]] Index pages_before(Index key) const;
  [[nodiscard]] bool writes_to_last(Range positions) const;
  [[nodiscard]] bool is_shared(std::byte* page) const;
  [[nodiscard]] bool must_copy_last(Range positions) const;
  void release(std::byte* page) const noexcept { pool_->release(page, holder_); }
  void grow(Index length);

  PagePool* pool_;
  const CheckedLayer* layer_;
  PageGrid grid_;
  Index page_bytes_;
  Holder holder_ = Holder::sequence;
  std::vector<std::byte*> pages_;
  Index recycled_ = 0;
  /// The shared last page that an open step has replaced with a copy.
  std::byte* replaced_ = nullptr;
};

}  // namespace sinkwell::detail
