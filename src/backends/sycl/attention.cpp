// The attention kernel, for decode and prefill alike. A work-group of eight sub-groups takes some
// rows of one KV head through their segments, so that keys and values are read once for a whole
// group of query heads.
#include "backends/sycl/device/attention.h"

#include "backends/sycl/kernels.h"
#include "backends/sycl/launch.h"

namespace sinkwell::xpu {
namespace {

using gpu::xe::Local;

/// The same source is compiled for two shapes. A work-item has 32 sums in the first, and 64 in the
/// other.
constexpr gpu::Tiling kNarrow{.rows = 32, .width = 128};
constexpr gpu::Tiling kWide{.rows = 16, .width = 512};

static_assert(Local<kNarrow.rows>::bytes(8, gpu::kMostScored + 64) <= kMostLocalBytes);

struct Call {
  gpu::Problem problem;
  std::uint64_t* traffic;
};

template <int Rows, int Width>
void attention_kernel(const Call& call) {
  if (gpu::is_refused(call.problem)) return;
  auto& local = *static_cast<Local<Rows>*>(gpu::shared_memory());
  if (gpu::thread_index() == 0) local.block = gpu::find_block(call.problem);
  gpu::sync_block();
  gpu::xe::Attention<Rows, Width> attention(call.problem, local);
  attention.run();
  if (call.traffic != nullptr) gpu::AtomicWord(*call.traffic) += attention.bytes_read();
}

std::size_t local_bytes(const gpu::Problem& problem, const gpu::Tiling& tiling) {
  const auto bytes =
      tiling.width == kNarrow.width ? Local<kNarrow.rows>::bytes : Local<kWide.rows>::bytes;
  return bytes(tiling.rows, gpu::xe::query_floats(problem));
}

}  // namespace

std::atomic<std::uint64_t*>& traffic_counter() {
  static std::atomic<std::uint64_t*> counter = nullptr;
  return counter;
}

gpu::Tiling tiling_for(const gpu::Problem& problem, Index most_rows) {
  gpu::Tiling tiling = problem.values.channels <= kNarrow.width ? kNarrow : kWide;
  while (tiling.rows > 2 &&
         (tiling.rows / 2 >= most_rows || local_bytes(problem, tiling) > kMostLocalBytes))
    tiling.rows /= 2;
  return tiling;
}

void attend(const gpu::Problem& problem, Index parts, gpu::Stream stream) {
  const gpu::LaunchShape shape{problem.blocks(), parts, gpu::xe::kItems,
                               local_bytes(problem, problem.tiling)};
  const Call call{problem, traffic_counter()};
  if (problem.tiling.width == kNarrow.width) {
    launch<attention_kernel<kNarrow.rows, kNarrow.width>>(shape, stream, call);
  } else {
    launch<attention_kernel<kWide.rows, kWide.width>>(shape, stream, call);
  }
}

}  // namespace sinkwell::xpu
