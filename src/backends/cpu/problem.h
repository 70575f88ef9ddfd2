#pragma once

#include <cstddef>

#include "backends/cpu/page_format.h"
#include "core/grid.h"
#include "core/layer.h"
#include "core/page_view.h"
#include "sinkwell/tensor.h"

namespace sinkwell::cpu {

/// Whether an element is a block of kBlockValues codes after their scale.
constexpr bool is_block(DType dtype) { return dtype == DType::q8_0 || dtype == DType::q4_0; }
inline constexpr Index kBlockScaleBytes = 2;

/// The head size of a caller's keys or values.
constexpr Index channels_of(const borrowed::ConstPages& pages) {
  return pages.shape[3] * (is_block(pages.dtype) ? kBlockValues : 1);
}

/// For any type but the blocks.
constexpr Index value_bytes(DType dtype) {
  if (dtype == DType::f32) return 4;
  return dtype == DType::f16 || dtype == DType::bf16 ? 2 : 1;
}

constexpr Index element_bytes(DType dtype) {
  if (!is_block(dtype)) return value_bytes(dtype);
  return kBlockScaleBytes + kBlockValues / (dtype == DType::q8_0 ? 1 : 2);
}

/// What a caller's keys or values are packed as. It holds each of them exactly. Both 16-bit types
/// would hold fp8, but a bf16 dot would round queries of any other type.
constexpr Storage storage_for(DType dtype, DType queries) {
  if (is_block(dtype)) return dtype == DType::q8_0 ? Storage::int8 : Storage::int4;
  if (dtype == DType::f32) return Storage::f32;
  return (value_bytes(dtype) == 1 ? queries : dtype) == DType::bf16 ? Storage::bf16 : Storage::f16;
}

inline float scale_of(const borrowed::Scales& scales, Index kv_head) {
  return scales ? (*scales)[scales->size() == 1 ? 0 : static_cast<std::size_t>(kv_head)] : 1;
}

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
  /// For keys and values that the caller owns.
  const borrowed::AttentionArgs* borrowed = nullptr;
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
