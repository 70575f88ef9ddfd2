#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>

#include "core/range.h"

// The CUDA runtime, with its errors as exceptions.
namespace sinkwell::cuda {

using Stream = cudaStream_t;

/// Throws DeviceError. `doing` completes "while ...".
void require(cudaError_t status, std::string_view doing);

/// Throws DeviceError unless there is such a device, of sm_80 or later. The current one unless
/// given.
int checked_device(std::optional<Index> index);
Index multiprocessors(int device);

/// The device whose memory `data` is in. Throws DeviceError for the host's.
int device_of(std::string_view name, const void* data);
/// That `data`, unless it is null, is aligned and on the device. A kernel would fault otherwise.
void check_memory(std::string_view name, const void* data, Index alignment, int device);

/// Makes a device current while it lives, and touches no other. It also lets this thread allocate,
/// and ask after events, while some stream is being captured: none of that belongs in the graph.
class OnDevice {
 public:
  explicit OnDevice(int device);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  OnDevice(OnDevice&&) = delete;
  OnDevice& operator=(OnDevice&&) = delete;
  ~OnDevice();

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

struct FreeOnDevice {
  void operator()(std::byte* memory) const noexcept { cudaFree(memory); }
};
using DeviceMemory = std::unique_ptr<std::byte, FreeOnDevice>;

/// Null if the device has no room.
DeviceMemory try_to_allocate(Index bytes);

struct LaunchShape {
  Index blocks = 0;
  Index parts = 1;
  unsigned threads = 0;
  std::size_t shared_bytes = 0;
};

/// The parameter is copied before this returns. An empty grid does nothing.
template <class Parameter>
void launch(void (*kernel)(Parameter), const LaunchShape& shape, Stream stream,
            const std::remove_cvref_t<Parameter>& parameter) {
  constexpr std::size_t kSharedWithoutAsking = std::size_t{48} << 10U;
  if (shape.blocks == 0 || shape.parts == 0) return;
  if (shape.shared_bytes > kSharedWithoutAsking) {
    require(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 static_cast<int>(shape.shared_bytes)),
            "asking for shared memory");
  }
  void* address = const_cast<void*>(static_cast<const void*>(&parameter));
  const dim3 grid(static_cast<unsigned>(shape.blocks), static_cast<unsigned>(shape.parts));
  require(cudaLaunchKernel(kernel, grid, dim3(shape.threads), &address, shape.shared_bytes, stream),
          "launching a kernel");
}

}  // namespace sinkwell::cuda
