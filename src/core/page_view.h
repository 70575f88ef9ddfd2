#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/page_id.h"
#include "core/range.h"

namespace sinkwell {

/// One sequence's pages for one layer, by their number in the `PageGrid`. Owns nothing.
struct PageView {
  /// The sink pages, then the pages that follow the recycled ones.
  std::span<const PageId> ids;
  /// The memory of each id, for back ends.
  std::byte* const* addresses = nullptr;
  Index sink_pages = 0;
  Index recycled = 0;
  /// Views of a cache's lists that have the same one have the same pages. It is 0 for no list.
  std::uint64_t stamp = 0;

  [[nodiscard]] PageId id(Index page) const {
    return ids[static_cast<std::size_t>(page < sink_pages ? page : page - recycled)];
  }
  [[nodiscard]] std::byte* operator[](Index page) const { return addresses[index_of(id(page))]; }
};

}  // namespace sinkwell
