#pragma once

#include <cstdint>
#include <span>

#include "core/batch.h"
#include "core/function_ref.h"

namespace sinkwell {

/// A step that a graph is to attend.
struct Replay {
  /// As `Batch::step`.
  std::uint64_t number;
  std::span<const SequenceView> sequences;
  /// Those that the graph attends, and what gives `sequences` their pages of one of them.
  std::span<const Index> layers;
  FunctionRef<void(Index)> turn_to;
  /// Launches the graph on `stream`.
  FunctionRef<void()> launch;
  void* stream;
};

/// What a device keeps for one graph, whose kernels read their step from it.
class Replayer {
 public:
  Replayer() = default;
  Replayer(const Replayer&) = delete;
  Replayer& operator=(const Replayer&) = delete;
  Replayer(Replayer&&) = delete;
  Replayer& operator=(Replayer&&) = delete;
  virtual ~Replayer() = default;

  [[nodiscard]] virtual Index device_index() const = 0;
  /// Adds one layer's kernels to the graph that `stream` is being captured into.
  virtual void capture(const Batch& batch, void* stream) = 0;
  virtual void replay(const Replay& step) = 0;
};

}  // namespace sinkwell
