#pragma once

#include <atomic>
#include <cstdint>

namespace sinkwell {

/// For `Batch::step`. Neither it nor the number after it is ever given again, and neither is 0.
inline std::uint64_t new_step_number() {
  static std::atomic<std::uint64_t> steps = 0;
  return steps.fetch_add(2, std::memory_order_relaxed) + 1;
}

}  // namespace sinkwell
