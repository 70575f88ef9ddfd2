#pragma once

#include <algorithm>

#include "backends/cpu/page_format.h"
#include "core/batch.h"
#include "core/grid.h"

namespace sinkwell::cpu {

/// A batch whose sequences are views, with the format that its keys are multiplied in.
struct Problem : Batch {
  PageFormat format;

  /// Whether queries see listed keys: beside those of the rule with recall, or in their place.
  [[nodiscard]] bool has_lists() const { return selection != nullptr || layer.spec.recall; }

  [[nodiscard]] Listable listable(const SequenceView& sequence, Index position) const {
    const Rule rule = sequence.rule(layer);
    return selection != nullptr ? Listable::selected(rule, position, selection->block)
                                : Listable::recalled(rule, position);
  }

  /// With recall, the best blocks and the one in which the window begins.
  [[nodiscard]] Index most_ids() const {
    if (selection != nullptr) return selection->ids.shape[2];
    return layer.spec.recall ? ceil_div(*layer.spec.recall, kRecallBlock) + 1 : 0;
  }
};

/// A block's segments, in the order in which they merge: those of the rule, and then its rows'
/// listed keys, kSegmentTokens at a time. A row that has none of a segment's keys is left as it
/// was.
struct BlockSegments {
  VisibleSegments ruled;
  /// How many of those are attended.
  Index ruled_count;
  /// The most that one of the rows has.
  Index listed_keys;

  [[nodiscard]] Index size() const { return ruled_count + ceil_div(listed_keys, kSegmentTokens); }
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

  [[nodiscard]] BlockSegments segments(const Problem& problem) const {
    const Range positions = queries(problem);
    const VisibleSegments ruled(sequence->rule(problem.layer), positions);
    if (!problem.has_lists()) return {ruled, ruled.size(), 0};
    const Listable last = problem.listable(*sequence, positions.end - 1);
    const Index most = problem.most_ids() * last.block;
    if (problem.selection != nullptr) return {ruled, 0, std::min(most, ruled.keys())};
    return {ruled, ruled.size(), std::min(most, last.other_keys.size())};
  }

  /// The floats in the softmax states of one segment.
  [[nodiscard]] Index segment_floats(const Problem& problem) const {
    return size() * state_floats(problem);
  }
};

}  // namespace sinkwell::cpu
