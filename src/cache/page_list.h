#pragma once

#include <cstdint>
#include <iterator>
#include <span>
#include <vector>

#include "cache/page_layout.h"
#include "core/page_view.h"

namespace sinkwell::detail {

/// One sequence's pages for one layer. Full attention, rings, sink tokens and forks are all this
/// one list: it grows at the end, and loses pages that follow the sink pages.
class PageList : public PageLayout {
 public:
  PageList(PagePool& pool, const CheckedLayer& layer) : PageLayout(pool, layer) {}
  /// Shares the pages of another list that hold the sink tokens before `keys.end`, and the other
  /// `keys`.
  template <class List>
  PageList(const List& other, Range keys)
      : PageLayout(other), pages_(pages_of(keys)), recycled_(pages_before(keys.begin)) {
    each_page_of(other, keys, [this](Index i, Page& shared) {
      pages_[i] = shared.id;
      pool_->retain(shared);
    });
  }
  PageList(const PageList&) = delete;
  PageList(PageList&& other) noexcept = default;
  PageList& operator=(const PageList&) = delete;
  PageList& operator=(PageList&&) = delete;
  ~PageList();

  [[nodiscard]] PageView view() const {
    return {pages_, pool_->store().addresses(), grid_.sink_cells(), recycled_, stamp_};
  }
  [[nodiscard]] Page* page(Index cell) const { return &pool_->page(id_of(cell)); }

  /// Gives an empty list pages, of any contents, for the sink tokens and these other `keys`. Those
  /// of `shared` that are not null take their places.
  void restore(Range keys, std::span<Page* const> shared = {});

  /// How many of its pages no other sequence holds.
  [[nodiscard]] Index own_pages() const;
  /// How many pages `reserve` would add to those in use. `positions` starts at the sequence's
  /// length.
  [[nodiscard]] Index pages_needed(Range positions) const;
  /// Its last page, if `positions` would overwrite tokens in it that only checkpoints need.
  /// `reserve` then copies that too.
  [[nodiscard]] Page* contested_page(Range positions) const;
  /// Gives `positions` pages that no other sequence holds. Followed by `commit` or `roll_back`,
  /// also if it throws. `spare` are the bytes that it may take, and then subtracts, to leave a page
  /// to lookups while it appends to a copy.
  void reserve(Range positions, Index& spare);
  /// Ends the writing that `reserve` has begun: checkpoints and the list share their page again.
  void rejoin() noexcept;
  /// Moves the nodes of `path` to their positions, in a tree that was stored from `length` on.
  void close_up(Index length, std::span<const Index> path) noexcept;
  /// Keeps the reserved pages that `length` tokens need, and recycles those that only hold keys
  /// before `oldest_key`.
  void commit(Index length, Index oldest_key) noexcept;
  /// Undoes `reserve`, if there was one, and drops the pages that `length` tokens do not need.
  void roll_back(Index length) noexcept;

 private:
  [[nodiscard]] PageId id_of(Index cell) const {
    return PageView{pages_, nullptr, grid_.sink_cells(), recycled_}.id(cell);
  }
  [[nodiscard]] Index end_page() const;
  [[nodiscard]] bool writes_to_last(Range positions) const;
  [[nodiscard]] bool is_shared(PageId page) const;
  [[nodiscard]] bool must_copy_last(Range positions) const;
  /// Its last page, if `positions` start in it, and it is shared with checkpoints alone.
  [[nodiscard]] Page* kept_last(Range positions) const;
  void release(PageId page) const noexcept { pool_->release(pool_->page(page)); }
  /// Replaces the last page with a copy of its tokens before `length`. Returns the original.
  [[nodiscard]] PageId copy_last(Index length);
  void grow(Index length);
  /// Each change of `pages_` or `recycled_` takes one, which no list has had before.
  [[nodiscard]] static std::uint64_t new_stamp() noexcept;

  std::vector<PageId> pages_;
  Index recycled_ = 0;
  std::uint64_t stamp_ = new_stamp();
  /// The shared last page that an open step has replaced with a copy.
  PageId replaced_ = kNoPage;
  /// The kept page to which an open step appends, and the copy in which it does so, if any.
  Page* extended_ = nullptr;
  PageId heir_ = kNoPage;
};

}  // namespace sinkwell::detail
