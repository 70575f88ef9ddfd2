#pragma once

#include "backends/cuda/problem.h"
#include "backends/cuda/runtime.h"

namespace sinkwell::cuda {

/// How one call's work is cut. The cuts decide the speed and never the bits.
class Plan {
 public:
  /// Throws ArgumentError for a call beyond the kernels' limits, and DeviceError for a tensor that
  /// is not on the device.
  Plan(const Problem& problem, int device);

  /// For the states of segments that go to different blocks: at most 64 MiB.
  [[nodiscard]] Index scratch_bytes() const { return scratch_bytes_; }

  /// Queues the store and the attention.
  void queue(Problem problem, std::byte* scratch, Stream stream) const;

 private:
  Index parts_ = 1;
  Index scratch_bytes_ = 0;
};

}  // namespace sinkwell::cuda
