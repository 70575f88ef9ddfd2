#pragma once

#include <string>

#include "backends/slab_allocator.h"

namespace sinkwell::cpu {

/// Each slab is a mapped file that has no name, so it goes with its mapping however the process
/// ends. Its room on the disk is reserved at once, so writing to it cannot find the disk full.
class FileAllocator final : public SlabAllocator {
 public:
  /// Throws ArgumentError unless such a file can be made in `folder`.
  explicit FileAllocator(const std::string& folder);

  [[nodiscard]] std::span<std::byte> allocate(Index bytes) override;
  void deallocate(std::span<std::byte> slab) noexcept override;

 private:
  /// Negative, with errno set, if there can be none.
  [[nodiscard]] int new_file() const;

  /// Absolute, since the process may change its own.
  std::string folder_;
};

}  // namespace sinkwell::cpu
