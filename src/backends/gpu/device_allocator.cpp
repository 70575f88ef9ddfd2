#include "backends/gpu/device_allocator.h"

#include <utility>

#include "backends/gpu/call_site.h"
#include "core/refusal.h"

namespace sinkwell::gpu {
namespace {

constexpr Index kAlignment = 256;

}  // namespace

DeviceAllocator::DeviceAllocator(std::shared_ptr<Queue> queue, const PageAllocator* supplied)
    : queue_(std::move(queue)) {
  if (supplied == nullptr) return;
  supplied_ = checked_allocator(*supplied, kAlignment);
  stream_of_supplied_ = supplied->stream;
}

std::span<std::byte> DeviceAllocator::allocate(Index bytes) {
  if (supplied_) return take_supplied(bytes);
  void* memory = nullptr;
  Stream stream = queue_->own_stream();
  queue_->run(stream, [&] { memory = queue_->runtime().allocate(bytes, stream); });
  return {static_cast<std::byte*>(memory), memory == nullptr ? 0 : static_cast<std::size_t>(bytes)};
}

// Not as the queue's work, which would take the host's mistake for a failure of the device.
std::span<std::byte> DeviceAllocator::take_supplied(Index bytes) {
  const Queue::Hold hold(*queue_);
  Stream stream = stream_of_supplied_ ? stream_of_supplied_() : nullptr;
  if (stream_of_supplied_ && queue_->runtime().is_captured(stream)) {
    refuse<StateError>("The cache needs memory, but its allocator's stream is being captured. ",
                       "Begin the step, and call its record, before the capture.");
  }
  const std::span<std::byte> slab = supplied_->allocate(bytes);
  if (slab.empty()) return slab;
  try {
    CallSite(queue_->runtime(), queue_->device(), queue_->own_stream())
        .check_memory("The allocator's memory", slab.data(), kAlignment);
    if (stream_of_supplied_) {
      queue_->join(stream);
      streams_[slab.data()] = stream;
    }
  } catch (...) {
    supplied_->deallocate(slab);
    throw;
  }
  return slab;
}

bool DeviceAllocator::follow_queue(Stream stream) noexcept {
  try {
    if (queue_->runtime().is_captured(stream)) return false;
    queue_->join(stream);
    return true;
  } catch (...) {
    return false;
  }
}

void DeviceAllocator::deallocate(std::span<std::byte> slab) noexcept {
  const auto lock = queue_->lock();
  try {
    const OnDevice current(queue_->runtime(), queue_->device());
    const auto own = streams_.extract(slab.data());
    Stream stream = own ? own.mapped() : queue_->own_stream();
    if ((supplied_ && !own) || !follow_queue(stream)) queue_->finish();
    if (supplied_) return supplied_->deallocate(slab);
    queue_->runtime().free(slab.data(), stream);
  } catch (...) {
    // Without a runtime, a host still gets its memory.
    if (supplied_) supplied_->deallocate(slab);
  }
}

Block::Block(std::shared_ptr<DeviceAllocator> allocator, Index bytes)
    : allocator_(std::move(allocator)), memory_(allocator_->allocate(bytes)) {
  if (!memory_.empty()) return;
  throw CapacityError(message("attention: the device has no memory for ", bytes,
                              " bytes of scratch. Free some, or bring fewer tokens."),
                      bytes);
}

}  // namespace sinkwell::gpu
