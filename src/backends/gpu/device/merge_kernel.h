#pragma once

#include "backends/gpu/device/head.h"
#include "backends/gpu/device/state.h"

namespace sinkwell::gpu {

/// Each warp merges one row's states, in order, and writes its result.
SINKWELL_KERNEL(kTaskWarps* kWarp) static void merge_kernel(SINKWELL_PARAMETER(Problem) problem) {
  const auto heads = static_cast<int>(problem.query.shape[1]);
  if (is_refused(problem) || task_index() >= problem.query.shape[0] * heads) return;
  const auto index = static_cast<int>(task_index());
  const int sequence = sequence_asking(problem, index / heads);
  const Span& span = problem.spans[sequence];
  const auto token = static_cast<int>(index / heads - span.first_query);
  if (token < 0 || token >= span.queries) return;
  const int among_all = token * problem.group + index % problem.group;
  const int row =
      (problem.lists.are_given() ? index % problem.group : among_all) % problem.tiling.rows;
  const RowBlock block(problem, sequence, index % heads / problem.group, among_all - row);

  const Head head(problem);
  Weights weights{};
  Head::for_each(problem.state_floats() / 2 - 1, [&](int pair) {
    const State first(problem, index, 0);
    weights = *first.weights;
    FloatPair total = first.pairs[pair];
    SINKWELL_UNROLL_BY_4
    for (int i = 1; i < block.states; ++i) {
      const State state(problem, index, i);
      const Blend blend = weights.merge(*state.weights);
      total = {blend(total.low, state.pairs[pair].low), blend(total.high, state.pairs[pair].high)};
    }
    total = RowWriter(problem, block, row, weights).normalised(total);
    head[2 * pair] = total.low;
    head[2 * pair + 1] = total.high;
  });
  head.unmix(problem.values);
  Head::for_each((problem.values.dim + 1) / 2, [&](int pair) {
    RowWriter(problem, block, row, weights).write(2 * pair, {head[2 * pair], head[2 * pair + 1]});
  });
  if (lane_index() == 0) write_lse(problem, index, weights);
}

}  // namespace sinkwell::gpu
