#pragma once

#include <cstddef>

#include "core/grid.h"
#include "core/layer.h"
#include "core/page_view.h"
#include "kernels/cpu/page_format.h"
#include "sinkwell/tensor.h"

namespace sinkwell::cpu {

constexpr Index element_bytes(DType dtype) { return dtype == DType::f32 ? 4 : 2; }

/// One checked call, as the kernels see it. Null pointers and a softcap of 0 mean "not given".
struct Problem {
  const CheckedLayer& layer;
  PageFormat format;
  /// Query heads per KV head.
  Index group = 1;
  ConstTensor query = {};
  ConstTensor key = {};
  ConstTensor value = {};
  Tensor out = {};
  float* lse = nullptr;
  double scale = 1;
  double softcap = 0;
  const float* sinks = nullptr;
  const float* alibi_slopes = nullptr;
};

/// The floats in one row's softmax state: its weighted values, its weights' sum, its reference.
inline Index state_floats(const Problem& problem) {
  return (problem.format.values.strips() + 2) * kStrip;
}

/// The most rows in a block. Their queries, scores and sums stay in the second-level cache, and
/// each tile is fetched once for all of them.
inline constexpr Index kBlockRows = 96;

/// Some rows of one sequence and one KV head. The rows are its tokens x the head's query heads.
struct RowBlock {
  const SequenceView* sequence = nullptr;
  Index kv_head = 0;
  Range rows;

  /// Counted from the sequence's first in the step.
  [[nodiscard]] Range tokens(const Problem& problem) const {
    return {rows.begin / problem.group, (rows.end - 1) / problem.group + 1};
  }

  /// The positions of the rows' tokens.
  [[nodiscard]] Range queries(const Problem& problem) const {
    return sequence->positions_of(tokens(problem));
  }

  /// The floats in the softmax states of one segment.
  [[nodiscard]] Index segment_floats(const Problem& problem) const {
    return rows.size() * state_floats(problem);
  }
};

/// One worker's memory. Its size depends on the layer alone.
struct Scratch {
  static Index query_floats(const Problem& problem) {
    return round_up(problem.layer.spec.head_dim, kStrip);
  }

  static Index tile_bytes(const Problem& problem) {
    return round_up(problem.format.keys.bytes() + problem.format.values.bytes(), kCacheLine);
  }

  static Index bytes(const Problem& problem) {
    const Index floats = query_floats(problem) + kPageTokens + 2 * state_floats(problem);
    return kBlockRows * floats * Index{sizeof(float)} + tile_bytes(problem);
  }

  Scratch(const Problem& problem, std::byte* memory)
      : tile(memory),
        queries(reinterpret_cast<float*>(memory + tile_bytes(problem))),
        scores(queries + kBlockRows * query_floats(problem)),
        segment(scores + kBlockRows * kPageTokens),
        total(segment + kBlockRows * state_floats(problem)) {}

  std::byte* tile;  // a panel of keys and one of values, for what no page holds ready
  float* queries;   // [rows, query_floats]
  float* scores;    // [rows, kPageTokens], and then the weights in their place
  float* segment;   // [rows, state_floats]
  float* total;     // [rows, state_floats]
};

}  // namespace sinkwell::cpu
