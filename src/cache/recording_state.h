#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "cache/cache_state.h"
#include "core/replayer.h"

namespace sinkwell::detail {

/// What a graph does to a step.
struct RecordingState {
  /// It comes first, since the replayer needs its store to the end.
  std::shared_ptr<CacheState> cache;
  std::unique_ptr<Replayer> replayer;
  /// The most that a step may bring.
  Index sequences = 0;
  Index tokens = 0;
  /// In the order in which they were captured, and for each page list whether one stores into it.
  std::vector<Index> layers;
  std::vector<bool> stores;
  /// False while the step that made it may still add layers.
  std::atomic<bool> is_whole = false;
};

}  // namespace sinkwell::detail
