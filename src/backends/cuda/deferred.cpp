// The back end of a build with SINKWELL_CUDA.
#include "backends/gpu/deferred.h"

#include "backends/cuda/backend.h"
#include "backends/cuda/kernel_choice.h"

namespace sinkwell::cuda {

const Backend& backend() {
  static const gpu::Deferred kBackend("cuda", "libsinkwell-cuda.so", describe);
  return kBackend;
}

}  // namespace sinkwell::cuda
