#include "backends/cpu/backend.h"
#include "backends/cuda/backend.h"
#include "backends/sycl/backend.h"
#include "core/backend.h"
#include "core/refusal.h"

namespace sinkwell {

const Backend& backend_of(Device device) {
  if (device == Device::cuda) return cuda::backend();
  if (device == Device::xpu) return xpu::backend();
  if (device != Device::cpu) refuse<DeviceError>("The device must be cpu, cuda or xpu.");
  return host_backend();
}

const Backend& gpu_backend_of(Device device) {
  if (device == Device::cpu) refuse<DeviceError>("This call is for a GPU, but its device is cpu.");
  return backend_of(device);
}

const HostBackend& host_backend() { return cpu::backend(); }

std::unique_ptr<PageStore> open_page_store(const CacheOptions& options, ModelLayers layers) {
  return backend_of(options.device).open_store(options, layers);
}

}  // namespace sinkwell
