#pragma once

#include <cstddef>
#include <span>

#include "core/range.h"

namespace sinkwell {

/// One sequence's pages for one layer, by their number in the `PageGrid`. Owns nothing.
struct PageView {
  /// The sink pages, then the pages that follow the recycled ones.
  std::span<std::byte* const> pages;
  Index sink_pages = 0;
  Index recycled = 0;

  [[nodiscard]] std::byte* operator[](Index page) const {
    return pages[static_cast<std::size_t>(page < sink_pages ? page : page - recycled)];
  }
};

/// One sequence's part in one layer of a step.
struct SequenceView {
  PageView pages;
  /// The positions of the step's tokens.
  Range positions;
  /// Where the first of them is on the token axis of the call's tensors.
  Index first_token = 0;
};

}  // namespace sinkwell
