// The back end of the tests, which link the vendor's part and so can reach into it.
#include "backends/sycl/backend.h"

#include "backends/gpu/backend.h"
#include "backends/sycl/runtime.h"

namespace sinkwell::xpu {

const Backend& backend() {
  static const gpu::GpuBackend kBackend(runtime());
  return kBackend;
}

}  // namespace sinkwell::xpu
