#include "backends/sycl/devices.h"

#include <algorithm>
#include <exception>
#include <tuple>

// SYCL 2020 has no other way to tell an integrated GPU.
#pragma clang diagnostic ignored "-Wdeprecated-declarations"

namespace sinkwell::xpu {
namespace {

/// As PyTorch chooses: Level Zero's discrete GPUs, or else its integrated ones. Failing those, any
/// GPU will do, and then a device of another kind.
auto rank_of(const sycl::device& device) {
  const bool is_native = device.get_backend() == sycl::backend::ext_oneapi_level_zero;
  const bool is_discrete = !device.get_info<sycl::info::device::host_unified_memory>();
  return std::tuple(device.is_gpu(), is_native, is_discrete);
}

Devices find_devices() {
  const std::vector<sycl::device> found = sycl::device::get_devices();
  if (found.empty()) {
    refuse<DeviceError>(
        "The device is 'xpu', but SYCL finds none. Install Intel's driver, or use the cpu.");
  }
  const sycl::platform platform = std::ranges::max(found, {}, rank_of).get_platform();
  Devices chosen{platform.get_devices(), platform.khr_get_default_context(), {}};
  for (const sycl::device& device : chosen.all)
    chosen.queues.push_back(new_queue(device, chosen.context));
  return chosen;
}

}  // namespace

Devices& devices() {
  static auto* const kDevices = new Devices(checked("looking for an 'xpu' device", find_devices));
  return *kDevices;
}

int& entered_device() {
  thread_local int device = -1;
  return device;
}

// SYCL's own handler would end the process.
sycl::queue new_queue(const sycl::device& device, const sycl::context& context) {
  const auto rethrow = [](const sycl::exception_list& errors) {
    for (const std::exception_ptr& error : errors) std::rethrow_exception(error);
  };
  return {context, device, rethrow, sycl::property::queue::in_order()};
}

sycl::queue& queue_of(gpu::Stream stream) {
  const int device = entered_device();
  if (stream == nullptr) return devices().queues.at(device);
  auto& queue = *static_cast<sycl::queue*>(stream);
  if (queue.get_device() != devices().all.at(device) || queue.get_context() != devices().context) {
    refuse<DeviceError>("The call runs on xpu:", device,
                        ", but its queue is not on that device, or not in its ",
                        "platform's default context. Pass one that is.");
  }
  if (queue.ext_oneapi_get_state() != sycl::ext::oneapi::experimental::queue_state::executing) {
    refuse<StateError>(
        "The queue is being recorded into a graph, but xpu has no graphs. Make the call outside "
        "it.");
  }
  return queue;
}

}  // namespace sinkwell::xpu
