#include "backends/cuda/plan.h"

#include <algorithm>
#include <limits>

#include "backends/cuda/kernels.h"
#include "core/refusal.h"

namespace sinkwell::cuda {
namespace {

/// Without a cap, the states of split blocks would grow as queries x keys.
constexpr Index kMostScratchBytes = Index{64} << 20;
/// A multiprocessor holds two blocks. Keeping a segment's states costs little if there are few
/// rows, so decode is cut much finer than that, which evens out the finish.
constexpr Index kBlocksToFill = 2;
constexpr Index kBlocksToBalance = 16;
constexpr Index kFewRows = 16;

template <class Tensor>
void check_tensor_memory(std::string_view name, const Tensor& tensor, int device) {
  if (std::ranges::count(tensor.shape, 0) > 0) return;
  check_memory(name, tensor.data, value_bytes(tensor.dtype), device);
}

void check_tensors(const Problem& problem, int device) {
  check_tensor_memory("attention: query", problem.query, device);
  check_tensor_memory("attention: out", problem.out, device);
  check_tensor_memory("attention: key", problem.key, device);
  check_tensor_memory("attention: value", problem.value, device);
  check_tensor_memory("attention: alibi_slopes", problem.alibi_slopes, device);
  check_tensor_memory("attention: q_descale", problem.q_descale, device);
  check_tensor_memory("attention: k_descale", problem.k_descale, device);
  check_tensor_memory("attention: v_descale", problem.v_descale, device);
  check_tensor_memory("attention: rotary_cos", problem.rotary.cos, device);
  check_tensor_memory("attention: rotary_sin", problem.rotary.sin, device);
  if (problem.query.shape[0] == 0) return;
  check_memory("attention: lse", problem.lse, sizeof(float), device);
  check_memory("attention: sinks", problem.sinks, sizeof(float), device);
}

}  // namespace

Plan::Plan(const Problem& problem, int device) {
  constexpr Index kMost = std::numeric_limits<int>::max();
  const Index rows = problem.query.shape[0] * problem.query.shape[1];
  check_bounds("attention: on cuda, tokens x query heads", rows, 0, kMost);
  check_bounds("attention: on cuda, new tokens x kv_heads", problem.key.shape[0] * problem.kv_heads,
               0, kMost);
  check_bounds("attention: on cuda, sequences x kv_heads", Index{problem.batch} * problem.kv_heads,
               0, kMost / 2);
  check_tensors(problem, device);

  const Index state_bytes = state_floats(problem.dim) * Index{sizeof(float)};
  if (rows == 0 || problem.most_segments <= 1 ||
      problem.most_segments > kMostScratchBytes / (rows * state_bytes)) {
    return;
  }
  const Index runs = Index{problem.batch} * problem.kv_heads;
  const Index blocks = std::max(runs, rows / block_rows(problem.dim));
  const Index wanted =
      multiprocessors(device) * (rows <= kFewRows * runs ? kBlocksToBalance : kBlocksToFill);
  parts_ = std::min(problem.most_segments, ceil_div(wanted, blocks));
  if (parts_ > 1) scratch_bytes_ = rows * problem.most_segments * state_bytes;
}

void Plan::queue(Problem problem, std::byte* scratch, Stream stream) const {
  store_tokens(problem, stream);
  if (problem.query.shape[0] == 0) return;
  if (parts_ > 1) problem.states = reinterpret_cast<float*>(scratch);
  attend_segments(problem, parts_, stream);
  if (parts_ > 1) merge_segments(problem, stream);
}

}  // namespace sinkwell::cuda
