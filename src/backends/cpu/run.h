#pragma once

#include <array>
#include <functional>

#include "backends/cpu/aligned_buffer.h"
#include "backends/cpu/kernel.h"
#include "backends/cpu/plan.h"
#include "sinkwell/threads.h"

namespace sinkwell::cpu {

/// One batch, planned and with its memory. Once it is made, only `poll` can make it fail.
class Run {
 public:
  /// Throws ArgumentError, CapacityError and DeviceError.
  Run(const Problem& problem, const Threads& threads);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  Run(Run&&) = delete;
  Run& operator=(Run&&) = delete;
  ~Run();

  /// Grows this thread's workspace, so that runs of one sequence of such a problem allocate nothing
  /// while they bring up to `tokens` and see up to `pages`. Throws as the constructor does.
  static void reserve(const Problem& problem, Index tokens, Index pages, const Threads& threads);

  /// Stores the problem's keys and values, if it has any, and attends.
  void execute(const std::function<void()>* poll);

 private:
  /// What a thread keeps between calls, so that a steady decode step allocates nothing here.
  struct Workspace {
    /// The one in use, and that of the other kind of layer in a model that has two.
    std::array<Plan, 2> plans;
    /// For batches that only store, which may come between a step's layers.
    Plan stores;
    /// Each worker's scratch, then the states of split blocks, and then the `ListTable`.
    AlignedBuffer memory;
  };

  static Workspace& idle_workspace();
  [[nodiscard]] Plan& own_plan();

  const Problem& problem_;
  const Threads& threads_;
  const Kernel& kernel_;
  Index scratch_bytes_;
  /// Taken out while in use, because `poll` may run code that calls attention itself.
  Workspace workspace_;
};

}  // namespace sinkwell::cpu
