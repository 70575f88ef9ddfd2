#include "backends/cuda/backend.h"

#include "backends/cuda/runtime.h"
#include "backends/gpu/backend.h"

namespace sinkwell::cuda {

const Backend& backend() {
  static const gpu::GpuBackend kBackend(runtime());
  return kBackend;
}

}  // namespace sinkwell::cuda
