#include "backends/gpu/runtime.h"

#include "core/refusal.h"

namespace sinkwell::gpu {

int device_of(const Runtime& runtime, std::string_view name, const void* data) {
  const std::optional<int> device = runtime.owner_of(data);
  if (!device) {
    refuse<DeviceError>(name, " is in the host's memory, but this call runs on ", runtime.name(),
                        ". Move it.");
  }
  return *device;
}

void OnDevice::check_memory(std::string_view name, const void* data, Index alignment) const {
  if (data == nullptr) return;
  if (const int found = device_of(runtime_, name, data); found != device_) {
    refuse<DeviceError>(name, " is on ", runtime_.name(), ":", found, ", but this call runs on ",
                        runtime_.name(), ":", device_, ". Move it.");
  }
  if (reinterpret_cast<Index>(data) % alignment != 0) {
    refuse(name, " is not aligned to ", alignment, " bytes. Pass a plain copy of it.");
  }
}

}  // namespace sinkwell::gpu
