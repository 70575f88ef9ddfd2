#pragma once

#include <cstdint>
#include <functional>
#include <optional>

namespace sinkwell {

/// The threads of one call. They decide its speed and never its bits.
struct Threads {
  /// The most workers. As `set_threads` has it unless given.
  std::optional<std::int64_t> count = std::nullopt;
  /// A host's own thread pool, in place of OpenMP's. It must call `work(0)` to `work(workers - 1)`
  /// once each, on any threads, together or in turn, and return when they all have. It must not
  /// throw, and `work` does not.
  std::function<void(int workers, const std::function<void(int)>& work)> pool = nullptr;
};

}  // namespace sinkwell
