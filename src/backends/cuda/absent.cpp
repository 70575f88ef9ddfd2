// The back end of a build without SINKWELL_CUDA.
#include "backends/gpu/absent.h"

#include "backends/cuda/backend.h"

namespace sinkwell::cuda {

const Backend& backend() {
  static constexpr gpu::Absent kBackend("cuda", "SINKWELL_CUDA");
  return kBackend;
}

}  // namespace sinkwell::cuda
