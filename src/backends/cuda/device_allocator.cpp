#include "backends/cuda/device_allocator.h"

#include <optional>
#include <utility>

namespace sinkwell::cuda {
namespace {

/// That of cudaMalloc.
constexpr Index kAlignment = 256;

}  // namespace

DeviceAllocator::DeviceAllocator(std::shared_ptr<PageQueue> queue, const PageAllocator* supplied)
    : queue_(std::move(queue)),
      supplied_(supplied == nullptr ? nullptr : checked_allocator(*supplied, kAlignment)) {}

std::span<std::byte> DeviceAllocator::allocate(Index bytes) {
  if (!supplied_) {
    std::byte* memory = queue_->allocate(bytes).release();
    return {memory, memory == nullptr ? 0 : static_cast<std::size_t>(bytes)};
  }
  // Not through the queue, which would take the host's mistake for a failure of the device.
  const OnDevice current(queue_->device());
  const std::span<std::byte> slab = supplied_->allocate(bytes);
  try {
    check_memory("The allocator's memory", slab.data(), kAlignment, queue_->device());
  } catch (...) {
    supplied_->deallocate(slab);
    throw;
  }
  return slab;
}

void DeviceAllocator::deallocate(std::span<std::byte> slab) noexcept {
  queue_->finish();
  std::optional<OnDevice> current;
  try {
    current.emplace(queue_->device());
  } catch (...) {  // NOLINT(bugprone-empty-catch): without a runtime, a host still gets its memory
  }
  if (supplied_) {
    supplied_->deallocate(slab);
  } else {
    cudaFree(slab.data());
  }
}

}  // namespace sinkwell::cuda
