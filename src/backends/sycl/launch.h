#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "backends/sycl/devices.h"
#include "core/function_ref.h"
#include "vendor/primitives.h"

namespace sinkwell::xpu {

/// Queues a copy of `bytes` to the device, and then `kernel(copy, event)`, which gives the event of
/// the work that reads it. The bytes have been read when this returns.
void with_copy_on_device(sycl::queue& queue, std::span<const std::byte> bytes,
                         FunctionRef<void(const void*, sycl::event&)> kernel);

namespace extension = sycl::ext::oneapi::experimental;

template <auto Function, class Parameter>
struct Entry {
  void operator()(sycl::nd_item<2> /*item*/) const { Function(*parameter); }
  [[nodiscard]] auto get(extension::properties_tag /*tag*/) const {
    return extension::properties{extension::sub_group_size<gpu::kWarp>};
  }

  const Parameter* parameter;
};

/// A device may take as little as 1 KiB of arguments, and gives each work-item a copy of those that
/// it indexes. So the parameter goes through memory.
template <auto Function, class Parameter>
void launch(const gpu::LaunchShape& shape, gpu::Stream stream, const Parameter& parameter) {
  const auto threads = static_cast<std::size_t>(shape.threads);
  const sycl::nd_range<2> range(
      {static_cast<std::size_t>(shape.parts), static_cast<std::size_t>(shape.blocks) * threads},
      {1, threads});
  checked("launching a kernel", [&] {
    sycl::queue& queue = queue_of(stream);
    with_copy_on_device(
        queue, std::as_bytes(std::span(&parameter, 1)), [&](const void* copy, sycl::event& done) {
          const Entry<Function, Parameter> body{static_cast<const Parameter*>(copy)};
          done = in_order(queue, [&](sycl::queue& own) {
            return extension::submit_with_event(own, [&](sycl::handler& handler) {
              const extension::properties local{extension::work_group_scratch_size(
                  std::max<std::size_t>(shape.shared_bytes, 16))};
              extension::nd_launch(handler, extension::launch_config(range, local), body);
            });
          });
        });
  });
}

}  // namespace sinkwell::xpu
