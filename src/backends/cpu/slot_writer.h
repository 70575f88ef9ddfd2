#pragma once

#include <vector>

#include "backends/cpu/kernel.h"
#include "sinkwell/threads.h"

namespace sinkwell::cpu {

/// A store whose slots have passed their check, and which so cannot fail.
class SlotWriter {
 public:
  /// Throws ArgumentError and DeviceError.
  SlotWriter(const SlotStore& store, const Threads& threads);

  void write() const;

 private:
  struct Task {
    const SlotTokens* source;
    Range tokens;
  };

  /// Leaves padding out, so that no slot has two writers.
  void make_tasks();

  const SlotStore& store_;
  const Threads& threads_;
  const Kernel& kernel_;
  std::vector<Task> tasks_;
  int workers_ = 1;
};

}  // namespace sinkwell::cpu
