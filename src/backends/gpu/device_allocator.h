#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <span>

#include "backends/gpu/queue.h"
#include "backends/slab_allocator.h"

namespace sinkwell::gpu {

/// Memory on a queue's device, from the vendor or from the host. It comes and goes in the order of
/// the queue's work, so neither waits for the device, unless the host's allocator has no stream.
class DeviceAllocator final : public SlabAllocator {
 public:
  /// `supplied` may be null.
  DeviceAllocator(std::shared_ptr<Queue> queue, const PageAllocator* supplied);

  [[nodiscard]] Queue& queue() const { return *queue_; }

  [[nodiscard]] std::span<std::byte> allocate(Index bytes) override;
  void deallocate(std::span<std::byte> slab) noexcept override;

 private:
  [[nodiscard]] std::span<std::byte> take_supplied(Index bytes);
  /// Whether the stream's later work could be made to follow the queue's. If not, the host must
  /// wait.
  [[nodiscard]] bool follow_queue(Stream stream) noexcept;

  std::shared_ptr<Queue> queue_;
  std::unique_ptr<SlabAllocator> supplied_;
  std::function<void*()> stream_of_supplied_;
  /// That which each of the host's slabs came with.
  std::map<const std::byte*, Stream> streams_;
};

/// Some of an allocator's memory, for as long as this lives.
class Block {
 public:
  /// Throws CapacityError.
  Block(std::shared_ptr<DeviceAllocator> allocator, Index bytes);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  Block(Block&&) = delete;
  Block& operator=(Block&&) = delete;
  ~Block() { allocator_->deallocate(memory_); }

  [[nodiscard]] std::span<std::byte> memory() const { return memory_; }

 private:
  std::shared_ptr<DeviceAllocator> allocator_;
  std::span<std::byte> memory_;
};

}  // namespace sinkwell::gpu
