#include "backends/cpu/backend.h"
#include "backends/cuda/backend.h"
#include "core/backend.h"
#include "core/refusal.h"

namespace sinkwell {

const Backend& backend_of(Device device) {
  if (device == Device::cuda) return cuda::backend();
  if (device != Device::cpu) refuse<DeviceError>("Cache: device must be cpu or cuda.");
  return host_backend();
}

const HostBackend& host_backend() { return cpu::backend(); }

std::unique_ptr<PageStore> open_page_store(const CacheOptions& options, ModelLayers layers) {
  return backend_of(options.device).open_store(options, layers);
}

}  // namespace sinkwell
