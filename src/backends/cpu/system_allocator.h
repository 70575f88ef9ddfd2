#pragma once

#include <cstddef>
#include <span>

#include "backends/slab_allocator.h"

namespace sinkwell::cpu {

/// Ordinary memory, in huge pages where a slab is large enough.
class SystemAllocator final : public SlabAllocator {
 public:
  [[nodiscard]] std::span<std::byte> allocate(Index bytes) override;
  void deallocate(std::span<std::byte> slab) noexcept override;
  void discard(std::span<std::byte> part) noexcept override;
};

}  // namespace sinkwell::cpu
