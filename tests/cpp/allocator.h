#pragma once

#include <atomic>
#include <cstdint>
#include <limits>

// Replaces operator new and operator delete in the program that it is linked into.
namespace sinkwell::test {

struct Allocator {
  static constexpr std::int64_t kNever = std::numeric_limits<std::int64_t>::max();

  /// Failed ones too.
  static inline std::atomic<std::int64_t> requests = 0;
  static inline std::atomic<std::int64_t> live = 0;
  /// The requests with numbers from the first to the last fail.
  static inline std::atomic<std::int64_t> first_failure = kNever;
  static inline std::atomic<std::int64_t> last_failure = kNever;
};

}  // namespace sinkwell::test
