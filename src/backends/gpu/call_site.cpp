#include "backends/gpu/call_site.h"

#include "core/refusal.h"

namespace sinkwell::gpu {

std::optional<int> CallSite::device_of(std::string_view name, const void* data) const {
  const std::optional<int> device = runtime_.owner_of(data);
  if (!device && !runtime_.is_captured(stream_)) {
    refuse<DeviceError>(name, " is in the host's memory, but this call runs on ", runtime_.name(),
                        ". Move it.");
  }
  return device;
}

void CallSite::check_memory(std::string_view name, const void* data, Index alignment) const {
  if (data == nullptr) return;
  if (const int found = device_of(name, data).value_or(device_); found != device_) {
    refuse<DeviceError>(name, " is on ", runtime_.name(), ":", found, ", but this call runs on ",
                        runtime_.name(), ":", device_, ". Move it.");
  }
  if (reinterpret_cast<Index>(data) % alignment != 0) {
    refuse(name, " is not aligned to ", alignment, " bytes. Pass a plain copy of it.");
  }
}

}  // namespace sinkwell::gpu
