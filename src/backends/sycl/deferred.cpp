// The back end of a build with SINKWELL_SYCL.
#include "backends/gpu/deferred.h"

#include "backends/sycl/backend.h"
#include "backends/sycl/runtime.h"

namespace sinkwell::xpu {

const Backend& backend() {
  static const gpu::Deferred kBackend("xpu", "libsinkwell-sycl.so", describe);
  return kBackend;
}

}  // namespace sinkwell::xpu
