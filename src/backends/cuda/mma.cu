// The attention kernel for sm_80 and later. A block of four or eight warps takes some rows of one
// KV head through their segments, so that keys and values are read once for a whole group of query
// heads. A tile comes in pieces, through a ring of stages, so one kernel serves every head size.
#include <bit>

#include "backends/cuda/kernels.h"
#include "backends/cuda/launch.h"
#include "backends/cuda/mma/attention.h"

namespace sinkwell::gpu::mma {
namespace {

// The least that a block can have on any device from sm_80 on: that of sm_86, sm_89 and sm_120.
static_assert(Shared<TensorCores>::bytes(kWarpRows, kMostScored + 64) <= std::size_t{99} * 1024);
static_assert(Shared<FloatUnits>::bytes(kWarpRows, kMostScored + 64) <= std::size_t{99} * 1024);
// Three blocks of a decode fit a multiprocessor of sm_90, which keeps 1 KiB for each.
static_assert(3 * (Shared<TensorCores>::bytes(kWarpRows, 128) + 1024) <= std::size_t{228} * 1024);

/// Allowing for twelve warps leaves those three blocks their registers, if the sums are narrow.
template <class Engine, int Width>
SINKWELL_KERNEL((Engine::kBytes * Width <= 256 ? 12 : kMostWarps) * kWarp)
void attention_kernel(SINKWELL_PARAMETER(Problem) problem) {
  if (reports_refusal(problem)) return;
  auto& shared = aligned_shared<kLineBytes, Shared<Engine>>();
  if (thread_index() == 0) shared.start(problem);
  sync_block();
  Attention<Engine, Width>(problem, shared).run();
}

bool is_exact(const Problem& problem) { return problem.keys.operand == DType::f32; }

std::size_t shared_bytes(const Problem& problem, int rows) {
  const auto bytes = is_exact(problem) ? Shared<FloatUnits>::bytes : Shared<TensorCores>::bytes;
  return bytes(rows, problem.query_channels());
}

auto kernel_for(const Problem& problem) {
  if (is_exact(problem)) return attention_kernel<FloatUnits, 128>;
  if (problem.tiling.width == 64) return attention_kernel<TensorCores, 64>;
  return problem.tiling.width == 128 ? attention_kernel<TensorCores, 128>
                                     : attention_kernel<TensorCores, 256>;
}

}  // namespace
}  // namespace sinkwell::gpu::mma

namespace sinkwell::cuda {

namespace mma = gpu::mma;

gpu::Tiling tiling_for_mma(const gpu::Problem& problem, Index most_rows) {
  const auto shared_limit = static_cast<std::size_t>(most_shared_bytes());
  int rows = gpu::kWarpRows;
  while (rows < most_rows && rows < mma::kMostWarps * gpu::kWarpRows &&
         mma::shared_bytes(problem, 2 * rows) <= shared_limit) {
    rows *= 2;
  }
  const auto channels = static_cast<int>(std::bit_ceil<unsigned>(problem.values.channels));
  return {.rows = rows, .width = mma::is_exact(problem) ? 128 : std::clamp(channels, 64, 256)};
}

void attend_with_mma(const gpu::Problem& problem, Index parts, gpu::Stream stream) {
  const int rows = problem.tiling.rows;
  launch(mma::kernel_for(problem),
         {problem.blocks(), parts, mma::warps_for(rows) * gpu::kWarp,
          mma::shared_bytes(problem, rows)},
         stream, &problem);
}

}  // namespace sinkwell::cuda
