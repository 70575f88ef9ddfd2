#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/gpu/plan.h"
#include "backends/gpu/step_tables.h"
#include "core/backend.h"

namespace sinkwell::gpu {

/// Attends the steps of one cache, at once or from graphs, and keeps what they need on the device.
class Steps {
 public:
  /// Scratch for graphs comes from `own`, since it is taken while a host's stream is captured.
  Steps(std::shared_ptr<DeviceAllocator> allocator, std::shared_ptr<DeviceAllocator> own,
        ModelLayers layers);

  /// Queues one layer.
  void attend(const Batch& batch, Stream stream);
  [[nodiscard]] std::unique_ptr<Replayer> open_replayer(Index sequences, Index tokens);
  /// Gives up what the next step can make again.
  void trim() noexcept;

 private:
  class Graph;

  [[nodiscard]] Queue& queue() const { return allocator_->queue(); }
  void begin_step();
  [[nodiscard]] StepTables& tables_for(const Batch& batch);

  std::shared_ptr<DeviceAllocator> allocator_;
  std::shared_ptr<DeviceAllocator> own_allocator_;
  std::vector<std::vector<std::uint64_t>> turns_;

  /// The rest is under the queue's lock.
  PageTables pages_;
  std::unique_ptr<StepTables> tables_;
  std::shared_ptr<Block> scratch_;

  /// A graph is launched outside that lock, since its caller may need others. So graphs share a
  /// scratch of their own, one is replayed at a time, and no page table is forgotten meanwhile.
  std::weak_ptr<Block> graphs_scratch_;
  std::recursive_mutex replay_mutex_;
  int open_replays_ = 0;
};

/// A layer of a step on a cache's own pages, apart from its tables.
Problem step_problem(const Batch& batch);
/// Replaces `scratch` unless it has so many bytes, and returns its address.
std::byte* grow(std::shared_ptr<Block>& scratch, const std::shared_ptr<DeviceAllocator>& allocator,
                Index bytes);

}  // namespace sinkwell::gpu
