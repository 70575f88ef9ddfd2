#pragma once

#include <algorithm>
#include <cstdint>

namespace sinkwell {

using Index = std::int64_t;

/// The integers from `begin` up to, and not including, `end`. Empty when end <= begin.
struct Range {
  Index begin = 0;
  Index end = 0;

  [[nodiscard]] constexpr bool empty() const { return end <= begin; }
  [[nodiscard]] constexpr Index size() const { return empty() ? 0 : end - begin; }
  [[nodiscard]] constexpr Range shifted(Index by) const { return {begin + by, end + by}; }
  constexpr bool operator==(const Range&) const = default;
};

constexpr Range intersect(Range a, Range b) {
  return {std::max(a.begin, b.begin), std::min(a.end, b.end)};
}

/// The least range that covers both.
constexpr Range hull(Range a, Range b) {
  if (a.empty() || b.empty()) return a.empty() ? b : a;
  return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

constexpr Index ceil_div(Index value, Index unit) { return (value + unit - 1) / unit; }
constexpr Index round_up(Index value, Index unit) { return ceil_div(value, unit) * unit; }
constexpr Index round_down(Index value, Index unit) { return value / unit * unit; }

}  // namespace sinkwell
