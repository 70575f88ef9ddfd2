#include "core/page_store.h"
#include "core/refusal.h"
#include "kernels/cpu/host_store.h"

namespace sinkwell {

std::unique_ptr<PageStore> open_page_store(Device device, std::optional<Index> max_bytes) {
  if (device != Device::cpu) refuse<DeviceError>("Cache: the only device of this build is cpu.");
  return std::make_unique<cpu::HostStore>(max_bytes);
}

}  // namespace sinkwell
