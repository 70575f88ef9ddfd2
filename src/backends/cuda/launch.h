#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <string_view>

#include "backends/gpu/runtime.h"

namespace sinkwell::cuda {

/// Throws DeviceError or CapacityError. `doing` completes "while ...".
void require(cudaError_t status, std::string_view doing);

/// What one block can have on the current device.
int most_shared_bytes();

/// `parameter` is the kernel's one, and is copied before this returns.
template <class Parameter>
void launch(void (*kernel)(Parameter), const gpu::LaunchShape& shape, gpu::Stream stream,
            const void* parameter) {
  constexpr std::size_t kSharedWithoutAsking = std::size_t{48} << 10U;
  if (shape.shared_bytes > kSharedWithoutAsking) {
    // The limit is the kernel's and not the launch's, so no thread may lower it.
    require(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 most_shared_bytes()),
            "asking for shared memory");
  }
  void* address = const_cast<void*>(parameter);
  const dim3 grid(static_cast<unsigned>(shape.blocks), static_cast<unsigned>(shape.parts));
  require(cudaLaunchKernel(kernel, grid, dim3(static_cast<unsigned>(shape.threads)), &address,
                           shape.shared_bytes, static_cast<cudaStream_t>(stream)),
          "launching a kernel");
}

}  // namespace sinkwell::cuda
