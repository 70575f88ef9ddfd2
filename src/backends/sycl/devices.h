#pragma once

#include <string_view>
#include <sycl/sycl.hpp>
#include <vector>

#include "backends/gpu/runtime.h"
#include "core/refusal.h"

// The devices that count as "xpu", and the queues on them.
namespace sinkwell::xpu {

/// Returns what `call` does, and throws SYCL's errors as the library's. `doing` completes "while
/// ...".
template <class Call>
auto checked(std::string_view doing, const Call& call) {
  try {
    return call();
  } catch (const sycl::exception& error) {
    if (error.code() == sycl::errc::memory_allocation) {
      throw CapacityError(message("The device ran out of memory while ", doing, ". Free some."), 0);
    }
    refuse<DeviceError>("SYCL failed while ", doing, ": ", error.what(), ".");
  }
}

/// Those of one platform, with its default context, which is also PyTorch's and dpctl's.
struct Devices {
  std::vector<sycl::device> all;
  sycl::context context;
  /// For calls that come without a queue.
  std::vector<sycl::queue> queues;
};

/// Never destroyed, since a cache may outlive any static. Throws DeviceError if there are none.
Devices& devices();

/// SYCL has no current device, so each thread keeps its own here. It is -1 outside a call.
int& entered_device();

/// It keeps the order of its work, and throws that work's errors from a wait.
sycl::queue new_queue(const sycl::device& device, const sycl::context& context);
/// Refuses one that is not on the entered device.
sycl::queue& queue_of(gpu::Stream stream);

/// Has `submit(queue)` run after all the queue's earlier work and before all its later work, even
/// if the queue keeps no order. Returns its event.
template <class Submit>
sycl::event in_order(sycl::queue& queue, const Submit& submit) {
  if (queue.is_in_order()) return submit(queue);
  queue.ext_oneapi_submit_barrier();
  submit(queue);
  return queue.ext_oneapi_submit_barrier();
}

inline bool is_done(const sycl::event& event) {
  return event.get_info<sycl::info::event::command_execution_status>() ==
         sycl::info::event_command_status::complete;
}

}  // namespace sinkwell::xpu
