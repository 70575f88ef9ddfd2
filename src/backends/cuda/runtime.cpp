#include "backends/cuda/runtime.h"

#include "backends/cuda/driver.h"
#include "core/refusal.h"

namespace sinkwell::cuda {
namespace {

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  require(cudaDeviceGetAttribute(&value, which, device), "describing the device");
  return value;
}

}  // namespace

void require(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the host does not find it later, and take it for its own
  refuse<DeviceError>("CUDA failed while ", doing, ": ", cudaGetErrorString(status), ".");
}

int checked_device(std::optional<Index> index) {
  int count = 0;
  require(cudaGetDeviceCount(&count), "looking for a 'cuda' device");
  if (index && (*index < 0 || *index >= count)) {
    refuse<DeviceError>("The device is cuda:", *index, ", but there are ", count,
                        ", counted from 0.");
  }
  int device = static_cast<int>(index.value_or(0));
  if (!index) require(cudaGetDevice(&device), "finding the current device");
  if (const int major = attribute(cudaDevAttrComputeCapabilityMajor, device); major < 8) {
    refuse<DeviceError>("cuda:", device, " is of sm_", major,
                        attribute(cudaDevAttrComputeCapabilityMinor, device),
                        ", but sinkwell needs sm_80 or later.");
  }
  return device;
}

Index multiprocessors(int device) { return attribute(cudaDevAttrMultiProcessorCount, device); }

int device_of(std::string_view name, const void* data) {
  const std::optional<int> device = owner_of(data);
  if (!device) {
    refuse<DeviceError>(name, " is in the host's memory, but this call runs on cuda. Move it.");
  }
  return *device;
}

void check_memory(std::string_view name, const void* data, Index alignment, int device) {
  if (data == nullptr) return;
  if (const int found = device_of(name, data); found != device) {
    refuse<DeviceError>(name, " is on cuda:", found, ", but this call runs on cuda:", device,
                        ". Move it.");
  }
  if (reinterpret_cast<Index>(data) % alignment != 0) {
    refuse(name, " is not aligned to ", alignment, " bytes. Pass a plain copy of it.");
  }
}

OnDevice::OnDevice(int device) {
  push_context(device);
  cudaThreadExchangeStreamCaptureMode(&mode_);
}

OnDevice::~OnDevice() {
  cudaThreadExchangeStreamCaptureMode(&mode_);
  pop_context();
}

DeviceMemory try_to_allocate(Index bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, static_cast<std::size_t>(bytes));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  require(status, "allocating");
  return DeviceMemory(static_cast<std::byte*>(memory));
}

}  // namespace sinkwell::cuda
