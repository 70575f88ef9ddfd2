#pragma once

#include "backends/gpu/device/state.h"

namespace sinkwell::gpu {

/// Each warp joins one row of a caller's partial results. A part whose lse is infinite saw nothing.
SINKWELL_KERNEL(kTaskWarps* kWarp) static void join_kernel(SINKWELL_PARAMETER(Join) join) {
  const Tensor& out = join.out;
  const Index row = task_index();
  if (row >= out.shape[0] * out.shape[1]) return;
  const Index token = row / out.shape[1];
  const Index head = row % out.shape[1];
  const auto for_each_part = [&](const auto& visit) {
    for (Index i = 0; i < join.count; ++i) {
      const float lse = join.parts[i].lse[row];
      if (fabsf(lse) != kInfinity) visit(join.parts[i].out, lse);
    }
  };
  float most = -kInfinity;
  for_each_part([&](const ConstTensor&, float lse) { most = fmaxf(most, lse); });
  float sum = 0;
  for_each_part([&](const ConstTensor&, float lse) { sum += expf(lse - most); });

  for (Index channel = lane_index(); channel < out.shape[2]; channel += kWarp) {
    float total = 0;
    for_each_part([&](const ConstTensor& part, float lse) {
      const Index index = head_of(part, token, head) + channel * part.strides[2];
      total = fmaf(load_as(part.dtype, part.data, index), expf(lse - most), total);
    });
    store_as(out.dtype, out.data, head_of(out, token, head) + channel * out.strides[2],
             sum == 0 ? 0 : total / sum);
  }
  sync_warp();  // The lse may be a part's own.
  if (join.lse != nullptr && lane_index() == 0) join.lse[row] = most + logf(sum);
}

}  // namespace sinkwell::gpu
