#pragma once

#include <cuda_runtime.h>

namespace sinkwell::test {

using Stream = cudaStream_t;

/// Throws std::runtime_error.
void must(cudaError_t status);

}  // namespace sinkwell::test
