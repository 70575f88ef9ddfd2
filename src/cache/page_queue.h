#pragma once

#include <algorithm>
#include <cstddef>
#include <tuple>
#include <vector>

#include "cache/page.h"

namespace sinkwell::detail {

/// Pages in the order in which they give way: by rank, then the least recently used, then the one
/// that is latest in its text. A binary heap in which each page knows its place.
class PageQueue {
 public:
  /// Null if it is empty.
  [[nodiscard]] Page* first() const { return heap_.empty() ? nullptr : heap_.front().page; }

  /// Nothing else allocates.
  void reserve(std::size_t pages) {
    if (heap_.capacity() < pages) heap_.reserve(2 * pages);
  }

  /// Adds the page, or moves it to where it now belongs.
  void put(Page& page) noexcept {
    if (!page.place) heap_.emplace_back();
    sift(page.place.value_or(heap_.size() - 1), {{page.rank(), page.used, -page.begin}, &page});
  }

  void remove(Page& page) noexcept {
    if (!page.place) return;
    const std::size_t hole = *page.place;
    const Entry last = heap_.back();
    page.place.reset();
    heap_.pop_back();
    if (hole < heap_.size()) sift(hole, last);
  }

 private:
  struct Entry {
    std::tuple<Page::Rank, Index, Index> key;
    Page* page = nullptr;
  };

  void sift(std::size_t hole, const Entry& entry) noexcept {
    const auto fill = [&](const Entry& with, std::size_t next_hole) {
      heap_[hole] = with;
      with.page->place = hole;
      hole = next_hole;
    };
    while (hole > 0 && entry.key < heap_[(hole - 1) / 2].key) {
      fill(heap_[(hole - 1) / 2], (hole - 1) / 2);
    }
    for (std::size_t child = 2 * hole + 1; child < heap_.size(); child = 2 * hole + 1) {
      if (child + 1 < heap_.size() && heap_[child + 1].key < heap_[child].key) ++child;
      if (entry.key <= heap_[child].key) break;
      fill(heap_[child], child);
    }
    fill(entry, hole);
  }

  std::vector<Entry> heap_;
};

}  // namespace sinkwell::detail
