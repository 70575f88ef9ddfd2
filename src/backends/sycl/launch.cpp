#include "backends/sycl/launch.h"

#include <bit>
#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

namespace sinkwell::xpu {
namespace {

/// Room for one parameter on both sides, which is in use until `done`.
struct Slot {
  std::vector<std::byte> host;
  void* device = nullptr;
  sycl::event done;
};

/// They are never freed, and are as many as the most launches that have been in flight at once.
struct Slots {
  std::mutex mutex;
  /// By device and size, and then by age.
  std::map<std::pair<int, std::size_t>, std::deque<Slot>> all;
};

}  // namespace

void with_copy_on_device(sycl::queue& queue, std::span<const std::byte> bytes,
                         FunctionRef<void(const void*, sycl::event&)> kernel) {
  static auto* const kSlots = new Slots;
  const std::scoped_lock lock(kSlots->mutex);
  const std::size_t size = std::bit_ceil(bytes.size());
  std::deque<Slot>& slots = kSlots->all[{entered_device(), size}];
  if (!slots.empty() && is_done(slots.front().done)) {
    slots.push_back(std::move(slots.front()));
    slots.pop_front();
  } else {
    void* memory = sycl::malloc_device(size, queue);
    if (memory == nullptr) throw sycl::exception(sycl::errc::memory_allocation);
    slots.push_back({{}, memory, {}});
  }
  Slot& slot = slots.back();
  slot.host.assign(bytes.begin(), bytes.end());
  slot.done = in_order(queue, [&](sycl::queue& own) {
    return own.memcpy(slot.device, slot.host.data(), bytes.size());
  });
  kernel(slot.device, slot.done);
}

}  // namespace sinkwell::xpu
