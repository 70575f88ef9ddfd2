// The back end of the tests, which link the vendor's part and so can reach into it.
#include "backends/cuda/backend.h"

#include "backends/cuda/runtime.h"
#include "backends/gpu/backend.h"

namespace sinkwell::cuda {

const Backend& backend() {
  static const gpu::GpuBackend kBackend(runtime());
  return kBackend;
}

}  // namespace sinkwell::cuda
