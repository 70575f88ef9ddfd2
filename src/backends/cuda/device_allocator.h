#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "backends/cuda/page_queue.h"
#include "backends/slab_allocator.h"

namespace sinkwell::cuda {

/// Memory on a queue's device, from CUDA or from the host. None goes back while work may use it.
class DeviceAllocator final : public SlabAllocator {
 public:
  /// `supplied` may be null.
  DeviceAllocator(std::shared_ptr<PageQueue> queue, const PageAllocator* supplied);

  [[nodiscard]] std::span<std::byte> allocate(Index bytes) override;
  void deallocate(std::span<std::byte> slab) noexcept override;

 private:
  std::shared_ptr<PageQueue> queue_;
  std::unique_ptr<SlabAllocator> supplied_;
};

}  // namespace sinkwell::cuda
