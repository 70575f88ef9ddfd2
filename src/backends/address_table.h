#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <utility>
#include <vector>

#include "core/page_id.h"

namespace sinkwell {

/// The memory of each `PageId`. Kernels read it without a lock while other steps add pages, so a
/// table that is outgrown is copied and kept. Together those are smaller than the latest.
class AddressTable {
 public:
  /// Right for each page that the caller holds, for as long as it does. For any thread.
  [[nodiscard]] std::byte* const* data() const { return latest_.load(std::memory_order_acquire); }

  void reserve(std::size_t pages) {
    if (!tables_.empty() && tables_.back().size() >= pages) return;
    std::vector<std::byte*> larger(2 * pages);
    if (!tables_.empty()) std::ranges::copy(tables_.back(), larger.begin());
    latest_.store(tables_.emplace_back(std::move(larger)).data(), std::memory_order_release);
  }

  void set(PageId page, std::byte* memory) noexcept { tables_.back()[index_of(page)] = memory; }

 private:
  std::vector<std::vector<std::byte*>> tables_;
  std::atomic<std::byte* const*> latest_ = nullptr;
};

}  // namespace sinkwell
