#include "backends/gpu/module.h"

#include <string_view>

#include "backends/cuda/runtime.h"

const sinkwell::gpu::Runtime* sinkwell_runtime(const char* version) {
  return std::string_view(version) == SINKWELL_VERSION ? &sinkwell::cuda::runtime() : nullptr;
}
