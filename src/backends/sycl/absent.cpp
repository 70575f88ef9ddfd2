// The back end of a build without SINKWELL_SYCL.
#include "backends/gpu/absent.h"

#include "backends/sycl/backend.h"

namespace sinkwell::xpu {

const Backend& backend() {
  static constexpr gpu::Absent kBackend("xpu", "SINKWELL_SYCL");
  return kBackend;
}

}  // namespace sinkwell::xpu
