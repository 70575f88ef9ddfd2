#include "contexts.h"

#include <cuda.h>
#include <cuda_runtime.h>

#include <array>
#include <map>
#include <mutex>
#include <string_view>

#include "backends/cuda/driver_library.h"
#include "machine.h"

struct EmulatedContext {
  int device;
};

namespace emulation {
namespace {

std::array<EmulatedContext, kDevices> primary{{{0}, {1}}};
std::mutex mutex;

/// A thread's contexts. It has no destructor, since a cache may outlive any thread_local.
thread_local std::array<CUcontext, 8> stack{};
thread_local std::size_t depth = 0;

bool exists(int device) { return device >= 0 && device < kDevices; }

/// Making a context again does nothing on a real device. Here it lets a test start afresh.
CUcontext used(CUcontext context) {
  const std::scoped_lock lock(mutex);
  machine().has_context.at(context->device) = true;
  return context;
}

}  // namespace

int active_device() {
  if (depth == 0) cudaSetDevice(0);
  return stack.at(depth - 1)->device;
}

}  // namespace emulation

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's
using namespace emulation;

cudaError_t cudaGetDeviceCount(int* count) {
  *count = kDevices;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* index) {
  *index = depth == 0 ? 0 : stack.at(depth - 1)->device;
  return cudaSuccess;
}

// Since CUDA 12 this makes the context at once.
cudaError_t cudaSetDevice(int index) {
  if (!exists(index)) return cudaErrorInvalidValue;
  if (depth == 0) ++depth;
  stack.at(depth - 1) = used(&primary.at(index));
  return cudaSuccess;
}

CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }

CUresult cuGetErrorString(CUresult error, const char** words) {
  *words = error == CUDA_ERROR_INVALID_DEVICE ? "invalid device ordinal" : "invalid device context";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = index;
  return exists(index) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = used(&primary.at(device));
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  stack.at(depth++) = used(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext* context) {
  if (depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  *context = stack.at(--depth);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* asked, void** answers,
                                CUdeviceptr pointer) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is an address
  const std::optional<int> device = device_holding(reinterpret_cast<const void*>(pointer));
  for (unsigned i = 0; i < count; ++i) {
    int& answer = *static_cast<int*>(answers[i]) = 0;
    if (device && asked[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) answer = CU_MEMORYTYPE_DEVICE;
    if (device && asked[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) answer = *device;
  }
  return CUDA_SUCCESS;
}

// NOLINTEND(readability-identifier-naming)

void* sinkwell::cuda::find_in_driver(const char* name) {
#define ENTRY(function)                             \
  {                                                 \
    #function, reinterpret_cast<void*>(&(function)) \
  }
  const std::map<std::string_view, void*> functions{ENTRY(cuInit),
                                                    ENTRY(cuGetErrorString),
                                                    ENTRY(cuDeviceGet),
                                                    ENTRY(cuDevicePrimaryCtxRetain),
                                                    ENTRY(cuCtxPushCurrent_v2),
                                                    ENTRY(cuCtxPopCurrent_v2),
                                                    ENTRY(cuPointerGetAttributes)};
  const auto found = functions.find(name);
  return found == functions.end() ? nullptr : found->second;
}
