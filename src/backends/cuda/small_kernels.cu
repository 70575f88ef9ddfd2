// Every kernel but those of attention.
#include "backends/cuda/kernels.h"
#include "backends/cuda/launch.h"
#include "backends/gpu/device/check_kernels.h"
#include "backends/gpu/device/copy_kernels.h"
#include "backends/gpu/device/join_kernel.h"
#include "backends/gpu/device/merge_kernel.h"
#include "backends/gpu/device/prepare_kernel.h"

namespace sinkwell::cuda {

void launch_small(gpu::Kernel kernel, const gpu::LaunchShape& shape, gpu::Stream stream,
                  const void* parameter) {
  using gpu::Kernel;
  const auto run = [&](auto* function) { launch(function, shape, stream, parameter); };
  switch (kernel) {
    case Kernel::check_batch:
      return run(gpu::check_batch_kernel);
    case Kernel::check_slots:
      return run(gpu::check_slots_kernel);
    case Kernel::prepare:
      return run(gpu::prepare_kernel);
    case Kernel::merge:
      return run(gpu::merge_kernel);
    case Kernel::join:
      return run(gpu::join_kernel);
    case Kernel::copy:
      return run(gpu::copy_kernel);
    case Kernel::few_patches:
      return run(gpu::patch_kernel<gpu::kFewPatches>);
    case Kernel::many_patches:
      return run(gpu::patch_kernel<gpu::kManyPatches>);
  }
}

}  // namespace sinkwell::cuda
