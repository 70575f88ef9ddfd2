// Every kernel but that of attention.
#include "backends/gpu/device/small_kernels.h"

#include "backends/sycl/kernels.h"
#include "backends/sycl/launch.h"

namespace sinkwell::xpu {

static_assert(kSubGroup == gpu::kWarp);

void launch_small(gpu::Kernel kernel, const gpu::LaunchShape& shape, gpu::Stream stream,
                  const void* parameter) {
  gpu::with_kernel(kernel, [&]<auto Function, class Parameter>() {
    launch<Function>(shape, stream, *static_cast<const Parameter*>(parameter));
  });
}

}  // namespace sinkwell::xpu
