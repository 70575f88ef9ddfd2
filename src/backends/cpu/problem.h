#pragma once

#include "backends/cpu/page_format.h"
#include "core/batch.h"
#include "core/grid.h"

namespace sinkwell::cpu {

/// A batch whose sequences are views, with the format that its keys are multiplied in.
struct Problem : Batch {
  PageFormat format;
};

/// The floats in one row's softmax state: its weighted values, two sums, and its reference.
inline Index state_floats(const Problem& problem) {
  return (problem.format.values.strips() + 3) * kStrip;
}

/// The most rows in a block. Their queries, scores and sums stay in the second-level cache, and
/// each tile is fetched once for all of them.
inline constexpr Index kBlockRows = 192;
/// From so many rows of a KV head on, they go through several pages at a time.
inline constexpr Index kFewestSpanRows = 16;

/// Some rows of one sequence, for each of some KV heads. A KV head's rows are the sequence's tokens
/// x its query heads.
struct RowBlock {
  const SequenceView* sequence = nullptr;
  Range kv_heads;
  Range rows;

  /// At most kBlockRows.
  [[nodiscard]] Index size() const { return kv_heads.size() * rows.size(); }

  /// Counted from the sequence's first in the step.
  [[nodiscard]] Range tokens(const Problem& problem) const {
    return {rows.begin / problem.group, (rows.end - 1) / problem.group + 1};
  }

  /// The positions of the rows' tokens.
  [[nodiscard]] Range queries(const Problem& problem) const {
    return sequence->positions_of(tokens(problem));
  }

  [[nodiscard]] VisibleSegments segments(const Problem& problem) const {
    return {sequence->rule(problem.layer), queries(problem)};
  }

  /// The floats in the softmax states of one segment.
  [[nodiscard]] Index segment_floats(const Problem& problem) const {
    return size() * state_floats(problem);
  }
};

}  // namespace sinkwell::cpu
