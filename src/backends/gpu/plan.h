#pragma once

#include <cstddef>
#include <limits>

#include "backends/gpu/call_site.h"

namespace sinkwell::gpu {

/// What the host expects of any one sequence. A wrong guess costs time and nothing else.
struct Outlook {
  Index most_queries = 0;
  Index most_segments = 0;
  /// For lengths that are unknown, and likely to be far below the most.
  Index most_parts = std::numeric_limits<std::int16_t>::max();
};

/// For a batch whose sequences the host knows.
Outlook outlook_of(const Batch& batch);

/// The batch's tensors and options, but not where its keys lie.
Problem problem_of(const Batch& batch);

/// Throws ArgumentError for heads that are too large. `what` names them.
void check_scored(const Runtime& runtime, std::string_view what, Index channels);

/// How one call's work is cut. The cuts decide the speed and never the bits.
class Plan {
 public:
  /// Fills in the plan's part of `problem`, which must outlive it. Throws ArgumentError for a call
  /// beyond the kernels' limits, and DeviceError for a tensor that is not on the device.
  Plan(const CallSite& site, Problem& problem, const Outlook& outlook);

  /// For prepared queries and for states. It never grows as queries x keys.
  [[nodiscard]] Index scratch_bytes() const { return query_bytes_ + state_bytes_; }

  /// Queues the store and the attention. `scratch` is aligned to 16.
  void queue(std::byte* scratch, Stream stream) const;

 private:
  void plan_states(const Outlook& outlook);
  void plan_queries();

  const Runtime& runtime_;
  Problem& problem_;
  Index rows_;
  Index parts_ = 1;
  Index query_bytes_ = 0;
  Index state_bytes_ = 0;
};

}  // namespace sinkwell::gpu
