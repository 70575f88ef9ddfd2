#pragma once

#include "backends/cuda/device/state.h"

namespace sinkwell::cuda {

inline constexpr int kMergeWarps = 4;

/// Merges the states of a block's segments, in order. The grid's first axis is that of the
/// attention kernel, and along its second each warp takes a row.
SINKWELL_KERNEL(kMergeWarps* kWarp)
static void merge_kernel(SINKWELL_PARAMETER(Problem) problem) {
  if (is_refused(problem)) return;
  const RowBlock block = find_block(problem);
  const int row = static_cast<int>(block_index().y) * kMergeWarps + thread_index() / kWarp;
  if (row >= block.rows) return;
  const Index segments = VisibleSegments(block.rule(problem), block.positions).size();
  const Index index = block.index_of(problem, row);
  const int pairs = problem.dim / 2;
  for (int pair = thread_index() % kWarp; pair < pairs; pair += kWarp) {
    Weights weights = first_weights(problem, block.head_of(problem, row));
    FloatPair total{0, 0};
    SINKWELL_UNROLL_BY_4
    for (Index segment = 0; segment < segments; ++segment) {
      const FloatPair* state = state_of(problem, index, segment);
      const Blend blend = weights.merge({state[pairs].low, state[pairs].high});
      total = {blend(total.low, state[pair].low), blend(total.high, state[pair].high)};
    }
    RowWriter(problem, block, row, weights).write(2 * pair, total);
    if (pair == 0) write_lse(problem, index, weights);
  }
}

}  // namespace sinkwell::cuda
