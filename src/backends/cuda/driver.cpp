#include "backends/cuda/driver.h"

#include <cuda.h>

#include <array>
#include <map>
#include <mutex>
#include <string_view>

#include "backends/cuda/driver_library.h"
#include "core/refusal.h"

namespace sinkwell::cuda {
namespace {

template <class Function>
Function find(const char* name) {
  void* found = find_in_driver(name);
  if (found == nullptr) {
    refuse<DeviceError>("The driver for 'cuda' is missing, or lacks ", name,
                        ". Install NVIDIA's, or use the cpu.");
  }
  return reinterpret_cast<Function>(found);
}

#define SINKWELL_FIND(name) find<decltype(&(name))>(#name)

struct Driver {
  Driver() { require(SINKWELL_FIND(cuInit)(0), "looking for a 'cuda' device"); }

  void require(CUresult status, std::string_view doing) const {
    if (status == CUDA_SUCCESS) return;
    const char* words = nullptr;
    error_string(status, &words);
    refuse<DeviceError>("CUDA failed while ", doing, ": ",
                        words == nullptr ? "unknown error" : words, ".");
  }

  /// The one that the runtime uses too. Like the runtime, this never releases it.
  CUcontext primary_context(int index) {
    const std::scoped_lock lock(mutex);
    CUcontext& context = contexts[index];
    if (context == nullptr) {
      CUdevice device = 0;
      require(SINKWELL_FIND(cuDeviceGet)(&device, index), "choosing the device");
      require(SINKWELL_FIND(cuDevicePrimaryCtxRetain)(&context, device), "choosing the device");
    }
    return context;
  }

  decltype(&cuGetErrorString) error_string = SINKWELL_FIND(cuGetErrorString);
  decltype(&cuPointerGetAttributes) describe = SINKWELL_FIND(cuPointerGetAttributes);
  decltype(&cuCtxPushCurrent_v2) push = SINKWELL_FIND(cuCtxPushCurrent_v2);
  decltype(&cuCtxPopCurrent_v2) pop = SINKWELL_FIND(cuCtxPopCurrent_v2);
  std::mutex mutex;
  std::map<int, CUcontext> contexts;
};

/// Never destroyed, since a cache may outlive any static.
Driver& driver() {
  static auto* const kDriver = new Driver;
  return *kDriver;
}

}  // namespace

std::optional<int> owner_of(const void* data) {
  unsigned type = 0;
  unsigned is_managed = 0;
  int device = 0;
  std::array asked{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, asked.size()> answers{&type, &is_managed, &device};
  driver().require(driver().describe(asked.size(), asked.data(), answers.data(),
                                     reinterpret_cast<CUdeviceptr>(data)),
                   "finding a tensor's device");
  return type == CU_MEMORYTYPE_DEVICE || is_managed != 0 ? std::optional(device) : std::nullopt;
}

void push_context(int device) {
  driver().require(driver().push(driver().primary_context(device)), "choosing the device");
}

void pop_context() {
  CUcontext popped = nullptr;
  driver().pop(&popped);
}

}  // namespace sinkwell::cuda
