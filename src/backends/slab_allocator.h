#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "core/range.h"
#include "sinkwell/cache.h"

namespace sinkwell {

/// Where a store's memory comes from: the system, a device or the host.
class SlabAllocator {
 public:
  SlabAllocator() = default;
  SlabAllocator(const SlabAllocator&) = delete;
  SlabAllocator& operator=(const SlabAllocator&) = delete;
  SlabAllocator(SlabAllocator&&) = delete;
  SlabAllocator& operator=(SlabAllocator&&) = delete;
  virtual ~SlabAllocator() = default;

  /// At least so many bytes, aligned for the kernels. Empty if there is no room.
  [[nodiscard]] virtual std::span<std::byte> allocate(Index bytes) = 0;
  virtual void deallocate(std::span<std::byte> slab) noexcept = 0;
  /// Gives up the memory behind a part of a slab, if it can. The addresses stay usable.
  virtual void discard(std::span<std::byte> /*part*/) noexcept {}
};

/// A copy of the host's allocator, whose results are checked. Throws ArgumentError.
std::unique_ptr<SlabAllocator> checked_allocator(const PageAllocator& supplied, Index alignment);

}  // namespace sinkwell
