#include "backends/cpu/host_store.h"
#include "backends/cuda/backend.h"
#include "core/page_store.h"
#include "core/refusal.h"

namespace sinkwell {

std::unique_ptr<PageStore> open_page_store(const CacheOptions& options) {
  if (options.device == Device::cuda) return cuda::open_store(options);
  if (options.device != Device::cpu) refuse<DeviceError>("Cache: device must be cpu or cuda.");
  if (options.device_index) refuse("Cache: device_index is given, but is only for cuda.");
  return std::make_unique<cpu::HostStore>(options);
}

}  // namespace sinkwell
