#pragma once

#include <algorithm>
#include <iterator>
#include <list>
#include <utility>
#include <vector>

#include "cache/page_layout.h"

namespace sinkwell::detail {

/// One checkpoint's pages for one layer. It holds each page of a window. With full attention it
/// holds the last, which keeps the others, so that a checkpoint costs only the pages that are new.
class KeptList : public PageLayout {
 public:
  /// Shares the pages of another list that hold the sink tokens before `keys.end`, and the other
  /// `keys`. `keys.end` is not 0.
  template <class List>
  KeptList(const List& other, Range keys, Checkpoint* owner)
      : PageLayout(other),
        skipped_(forgets() ? pages_before(keys.begin) : 0),
        first_recent_(grid_.sink_cells() + skipped_),
        end_(cells_to(keys.end)) {
    std::list<Checkpoint*> links(forgets() ? pages_of(keys) : 1, owner);
    holds_.resize(links.size());
    if (!forgets()) chain(other);
    each_cell(end_, [&](Index cell) {
      Hold& hold = holds_[place_of(cell)];
      hold.link = links.begin();
      attach(hold, named(*other.page(cell), cell), links, keys.end);
    });
  }
  KeptList(const KeptList&) = delete;
  KeptList(KeptList&& other) noexcept = default;
  KeptList& operator=(const KeptList&) = delete;
  KeptList& operator=(KeptList&&) = delete;
  ~KeptList() {
    for (Hold& hold : holds_) let_go(hold);
  }

  /// Null if it does not have that cell.
  [[nodiscard]] Page* page(Index cell) const {
    if (cell >= end_ || (cell >= grid_.sink_cells() && cell < first_recent_)) return nullptr;
    Page* found = holds_[place_of(cell)].page;
    while (found->cell > cell) {
      found = found->shortcut->cell >= cell ? found->shortcut : found->previous;
    }
    return found;
  }

  /// The page of the last of so many tokens. Null if it has none, as at the end of a chunk.
  [[nodiscard]] Page* last_page(Index length) const { return page(cells_to(length) - 1); }

  /// Visits the pages by which it would hold its first `length` tokens.
  template <class Visit>
  void each_page(Index length, const Visit& visit) const {
    each_cell(cells_to(length), [&](Index cell) { visit(*page(cell)); });
  }

  /// The bytes that a sequence with these `keys` of it would bring into use.
  [[nodiscard]] Index idle_bytes(Range keys) const {
    Index pages = 0;
    each_page_of(*this, keys, [&](Index, const Page& own) { pages += own.sequences == 0 ? 1 : 0; });
    return pages * page_bytes_;
  }

  /// Keeps only the pages that a list made for `keys` would have. `keys.end` is not 0.
  void narrow(Range keys) noexcept {
    const Index end = cells_to(keys.end);
    if (forgets()) {
      while (std::ssize(holds_) > (end > grid_.sink_cells() ? end - skipped_ : end)) {
        let_go(holds_.back());
        holds_.pop_back();
      }
      for (; first_recent_ < std::min(end, grid_.cell_of(keys.begin)); ++first_recent_) {
        let_go(holds_[place_of(first_recent_)]);
      }
    } else if (end < end_) {
      Page& last = *holds_.front().page;
      attach(holds_.front(), *page(end - 1), last.checkpoints, keys.end);
      pool_->update(last);
    }
    end_ = end;
  }

 private:
  struct Hold {
    Page* page = nullptr;
    std::list<Checkpoint*>::iterator link;
  };

  [[nodiscard]] Index place_of(Index cell) const {
    if (!forgets()) return 0;
    return cell < grid_.sink_cells() ? cell : cell - skipped_;
  }

  template <class Visit>
  void each_cell(Index end, const Visit& visit) const {
    if (!forgets()) return visit(end - 1);
    for (Index cell = 0; cell < std::min(end, grid_.sink_cells()); ++cell) visit(cell);
    for (Index cell = first_recent_; cell < end; ++cell) visit(cell);
  }

  Page& named(Page& page, Index cell) const {
    page.rule = &rule();
    page.cell = cell;
    page.begin = page.positions().begin;
    return page;
  }

  /// Has each page that is not yet kept keep the one before it. All who share a page share that
  /// one too, since a sequence only ever replaces its last page.
  template <class List>
  void chain(const List& other) noexcept {
    Index first = end_;
    while (first > 0 && !other.page(first - 1)->is_kept()) --first;
    for (Index cell = first; cell < end_; ++cell) {
      Page& fresh = named(*other.page(cell), cell);
      fresh.shortcut = &fresh;
      if (cell == 0) continue;
      Page& previous = *other.page(cell - 1);
      // Two hops of equal length make the next one, as the digits of a skew binary number do.
      const Page& hop = *previous.shortcut;
      const bool merges = previous.cell - hop.cell == hop.cell - hop.shortcut->cell;
      fresh.shortcut = merges ? hop.shortcut : &previous;
      fresh.previous = &previous;
      ++previous.followers;
      pool_->update(previous);
    }
  }

  void attach(Hold& hold, Page& to, std::list<Checkpoint*>& from, Index length) noexcept {
    to.checkpoints.splice(to.checkpoints.end(), from, hold.link);
    to.kept_end = std::max(to.kept_end, length);
    hold.page = &to;
    pool_->update(to);
  }

  void let_go(Hold& hold) noexcept {
    if (hold.page == nullptr) return;
    hold.page->checkpoints.erase(hold.link);
    pool_->update(*std::exchange(hold.page, nullptr));
  }

  std::vector<Hold> holds_;
  /// How many cells after the sink cells have no place in `holds_`.
  Index skipped_;
  /// Beside the sink cells, it has those from the first up to the end.
  Index first_recent_;
  Index end_;
};

}  // namespace sinkwell::detail
