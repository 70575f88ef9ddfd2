#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <unordered_map>

#include "backends/gpu/mirror.h"
#include "core/page_view.h"

namespace sinkwell::gpu {

/// The page lists of a cache's sequences, on the device. A table stays where it is when its
/// sequence moves within a batch, and only its new entries are sent. Nothing says when a list has
/// gone, so from time to time all are forgotten. Its user has a `Queue::Hold`.
class PageTables {
 public:
  explicit PageTables(std::shared_ptr<DeviceAllocator> allocator)
      : allocator_(std::move(allocator)) {}

  /// Brings the list's table up to date. It stays so while the list and `generation` do not change.
  [[nodiscard]] OwnPages table_of(const PageView& pages);
  [[nodiscard]] std::uint64_t generation() const { return generation_; }

  /// These two may forget the tables, and so must not come between `table_of` and its kernels.
  void begin_step();
  void trim() noexcept;

 private:
  struct Table {
    Mirror* mirror = nullptr;
    Index first = 0;
    Index words = 0;
  };

  [[nodiscard]] Table cut(Index words);
  void forget() noexcept;

  std::shared_ptr<DeviceAllocator> allocator_;
  std::deque<Mirror> mirrors_;
  /// The mirror that is being cut, and how much of it is.
  std::size_t current_ = 0;
  Index cut_ = 0;
  /// By where a list keeps its ids. That is only a hint: the entries are compared in any case.
  std::unordered_map<const void*, Table> tables_;
  std::uint64_t generation_ = 1;
  /// Since the tables were last forgotten, and the words at which they will be.
  Index steps_ = 0;
  Index words_ = 0;
  Index most_words_ = 0;
};

}  // namespace sinkwell::gpu
