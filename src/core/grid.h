#pragma once

#include <algorithm>

#include "core/range.h"
#include "core/rule.h"

namespace sinkwell {

/// Cuts positions into numbered cells of `Tokens`. Sink tokens have cells of their own, and the
/// others count from the last sink token. The cuts depend on nothing else, which is what makes
/// results independent of chunking and threads.
template <Index Tokens>
class Grid {
 public:
  constexpr explicit Grid(const Rule& rule)
      : sink_tokens_(rule.sink_tokens()), sink_cells_(ceil_div(sink_tokens_, Tokens)) {}

  [[nodiscard]] constexpr Index sink_cells() const { return sink_cells_; }

  [[nodiscard]] constexpr Index cell_of(Index position) const {
    return position < sink_tokens_ ? position / Tokens
                                   : sink_cells_ + (position - sink_tokens_) / Tokens;
  }

  /// Where in its cell a position lies.
  [[nodiscard]] constexpr Index slot_of(Index position) const {
    return (position < sink_tokens_ ? position : position - sink_tokens_) % Tokens;
  }

  /// The cells that hold any of `positions`.
  [[nodiscard]] constexpr Range cells_of(Range positions) const {
    if (positions.empty()) return {};
    return {cell_of(positions.begin), cell_of(positions.end - 1) + 1};
  }

  [[nodiscard]] constexpr Range positions_of(Index cell) const {
    if (cell < sink_cells_) return {cell * Tokens, std::min((cell + 1) * Tokens, sink_tokens_)};
    const Index first = sink_tokens_ + (cell - sink_cells_) * Tokens;
    return {first, first + Tokens};
  }

 private:
  Index sink_tokens_;
  Index sink_cells_;
};

/// The keys that any of a run of queries sees, cut into cells, in order of position.
template <Index Tokens>
class VisibleCells {
 public:
  constexpr VisibleCells(const Rule& rule, Range queries)
      : grid_(rule),
        sinks_(rule.sink_keys(queries.end - 1)),
        recent_{rule.recent_keys(queries.begin).begin, rule.recent_keys(queries.end - 1).end},
        sink_cells_(grid_.cells_of(sinks_)),
        recent_cells_(grid_.cells_of(recent_)) {}

  [[nodiscard]] constexpr Index size() const { return sink_cells_.size() + recent_cells_.size(); }
  [[nodiscard]] constexpr Index keys() const { return sinks_.size() + recent_.size(); }
  [[nodiscard]] constexpr Range sink_keys() const { return sinks_; }
  [[nodiscard]] constexpr Range recent_keys() const { return recent_; }

  /// The visible positions of a cell.
  [[nodiscard]] constexpr Range in_cell(Index cell) const {
    return intersect(grid_.positions_of(cell), cell < grid_.sink_cells() ? sinks_ : recent_);
  }

  /// The visible positions of the i-th cell. Never empty.
  [[nodiscard]] constexpr Range operator[](Index i) const {
    return in_cell(i < sink_cells_.size() ? i : recent_cells_.begin + i - sink_cells_.size());
  }

  /// The visible cell that comes `steps` after `cell`, or else the last one.
  [[nodiscard]] constexpr Index after(Index cell, Index steps) const {
    const bool among_sinks = cell < sink_cells_.end;
    if (among_sinks && (cell + steps < sink_cells_.end || recent_cells_.empty())) {
      return std::min(cell + steps, sink_cells_.end - 1);
    }
    const Index gap = among_sinks ? recent_cells_.begin - sink_cells_.end : 0;
    return std::min(cell + steps + gap, recent_cells_.end - 1);
  }

 private:
  Grid<Tokens> grid_;
  Range sinks_;
  Range recent_;
  Range sink_cells_;
  Range recent_cells_;
};

/// A page is the unit of memory, and the kernel's tile.
inline constexpr Index kPageTokens = 64;
using PageGrid = Grid<kPageTokens>;
using VisiblePages = VisibleCells<kPageTokens>;

/// A segment is the run of keys whose softmax is computed alone and then merged.
inline constexpr Index kSegmentTokens = 16 * kPageTokens;
using VisibleSegments = VisibleCells<kSegmentTokens>;

}  // namespace sinkwell
