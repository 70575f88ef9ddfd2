// Every kernel but those of attention.
#include "backends/gpu/device/small_kernels.h"

#include "backends/cuda/kernels.h"
#include "backends/cuda/launch.h"

namespace sinkwell::cuda {

void launch_small(gpu::Kernel kernel, const gpu::LaunchShape& shape, gpu::Stream stream,
                  const void* parameter) {
  gpu::with_kernel(kernel, [&]<auto Function, class Parameter>() {
    launch(Function, shape, stream, parameter);
  });
}

}  // namespace sinkwell::cuda
