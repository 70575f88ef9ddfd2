#pragma once

#include "backends/cpu/problem.h"
#include "backends/cuda/problem.h"

namespace sinkwell {

/// A call that has passed the checks that all devices share, as the CUDA kernels take it. Where its
/// keys lie is yet to be filled in.
inline cuda::Problem to_cuda(const cpu::Problem& checked) {
  const Index heads = checked.query.shape[1];
  return {.rule = checked.layer.rule,
          .dim = static_cast<int>(checked.layer.spec.head_dim),
          .kv_heads = static_cast<int>(checked.layer.spec.kv_heads),
          .group = static_cast<int>(checked.group),
          .query = checked.query,
          .out = checked.out,
          .lse = checked.lse,
          .key = checked.key,
          .value = checked.value,
          .scale = static_cast<float>(checked.scale),
          .softcap = static_cast<float>(checked.softcap),
          .sinks = checked.sinks,
          .alibi_slopes = {checked.alibi_slopes, DType::f32, {1, heads}, {0, 1}}};
}

}  // namespace sinkwell
