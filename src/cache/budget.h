#pragma once

#include <algorithm>
#include <limits>

#include "core/grid.h"
#include "core/rule.h"

// The arithmetic of room, which sizing shares with a live cache.
namespace sinkwell::detail {

/// More than any budget has room for.
inline constexpr Index kTooManyBytes = std::numeric_limits<Index>::max();

/// total + count * size, or kTooManyBytes if that overflows.
inline Index add_product(Index total, Index count, Index size) {
  Index product = 0;
  if (__builtin_mul_overflow(count, size, &product) ||
      __builtin_add_overflow(total, product, &total)) {
    return kTooManyBytes;
  }
  return total;
}

/// The most pages in one list during a step of `forward` tokens that ends by `context`: those of
/// the sink tokens, and a run of reach + rewind + forward tokens that may start anywhere in a page.
inline Index most_pages(const Rule& rule, Index context, Index forward, Index rewind) {
  const PageGrid grid(rule);
  const Index ring = ceil_div(rule.reach() + rewind + forward - 1, kPageTokens) + 1;
  return std::min(grid.cells_of({0, context}).end, grid.sink_cells() + ring);
}

/// The longest forward up to `most` whose `bytes`, which grow with it, are within `room`, or 0.
template <class Bytes>
Index longest_within(Index room, Index most, const Bytes& bytes) {
  Index fits = 0;
  while (fits < most) {
    const Index middle = most - (most - fits) / 2;
    if (bytes(middle) <= std::min(room, kTooManyBytes - 1)) {
      fits = middle;
    } else {
      most = middle - 1;
    }
  }
  return fits;
}

}  // namespace sinkwell::detail
