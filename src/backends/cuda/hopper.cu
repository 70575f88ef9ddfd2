// The attention kernel for sm_90a. One warpgroup copies keys and values into a ring of stages. Two
// teams of 64 rows each take them from there with wgmma, and take turns, so that one team's softmax
// runs during the other's products. It makes the additions of mma.cu, in the same order.
#include "backends/cuda/hopper/producer.h"
#include "backends/cuda/hopper/team.h"
#include "backends/cuda/kernels.h"
#include "backends/cuda/launch.h"

namespace sinkwell::gpu::hopper {
namespace {

template <int Dim, DType Half>
SINKWELL_KERNEL(kThreads)
void hopper_kernel(SINKWELL_PARAMETER(Problem) problem) {
  if (reports_refusal(problem)) return;
  auto& shared = aligned_shared<kSwizzleBytes, Shared>();
  const RowBlock& block = shared.common.block;
  if (thread_index() == 0) {
    shared.common.find(problem);
    for (unsigned i = 0; i < Shared::kStages; ++i) {
      start_barrier(shared.full[i], kGroupWarps);
      start_barrier(shared.empty[i], block.rows > kTeamRows ? kTeams * kGroupWarps : kGroupWarps);
    }
    publish_writes();
  }
  sync_block();
  if (static_cast<int>(block_index().y) >= block.states) return;
  // The shuffle tells the compiler that a whole warp takes one branch.
  const int team = from_lane(thread_index() / kGroupThreads, 0) - 1;
  if (team < 0) {
    lower_registers_to<72>();
    Producer(problem, shared).run();
  } else {
    raise_registers_to<216>();
    if (team * kTeamRows < block.rows) Team<Dim, Half>(problem, shared, team).run();
  }
}

template <int Dim>
auto kernel_for(DType half) {
  return half == DType::f16 ? hopper_kernel<Dim, DType::f16> : hopper_kernel<Dim, DType::bf16>;
}

}  // namespace
}  // namespace sinkwell::gpu::hopper

namespace sinkwell::cuda {

namespace hopper = gpu::hopper;

std::optional<gpu::Tiling> tiling_for_hopper(const gpu::Problem& problem) {
  const gpu::Side& keys = problem.keys;
  const gpu::Side& values = problem.values;
  const bool fits = (keys.dim == 64 || keys.dim == 128) && values.dim == keys.dim &&
                    value_bytes(keys.dtype) == 2 && values.dtype == keys.dtype &&
                    !problem.has_masks && !problem.lists.are_given() &&
                    problem.value_query.data == nullptr;
  if (!fits) return std::nullopt;
  return gpu::Tiling{.rows = hopper::kTeams * hopper::kTeamRows, .width = keys.dim};
}

void attend_on_hopper(const gpu::Problem& problem, Index parts, gpu::Stream stream) {
  const DType half = problem.keys.operand;
  launch(
      problem.keys.dim == 64 ? hopper::kernel_for<64>(half) : hopper::kernel_for<128>(half),
      {problem.blocks(), parts, hopper::kThreads, hopper::kSwizzleBytes + sizeof(hopper::Shared)},
      stream, &problem);
}

}  // namespace sinkwell::cuda
