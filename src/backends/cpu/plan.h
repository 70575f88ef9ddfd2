#pragma once

#include <span>
#include <vector>

#include "backends/cpu/problem.h"
#include "core/page_view.h"

namespace sinkwell {

/// How many threads are worth waking to convert and copy so many elements.
int threads_to_move(double elements, int max_threads);

/// One call's work, cut into tasks. The cuts decide the speed and never the bits.
struct Plan {
  /// The new tokens of one page, for some KV heads.
  struct Store {
    const SequenceView* sequence = nullptr;
    Range kv_heads;
    Range places;
  };

  /// A block too costly for one worker. Its segments' states are kept, and merged by whichever
  /// worker finishes last.
  struct Split {
    /// Where its states start among the call's.
    Index first_float = 0;
    Index unfinished_tasks = 0;
  };

  struct Task {
    cpu::RowBlock block;
    Range segments;
    /// An index into `splits`, or -1 for a whole block.
    Index split = -1;
    double cost = 0;
  };

  /// Replaces the contents, and keeps the vectors' memory.
  void make(const cpu::Problem& problem, std::span<const SequenceView> sequences, int max_threads);

  /// Makes room for any plan of one sequence that brings up to `tokens` and sees up to `pages`.
  /// Returns the most `state_floats` of those plans.
  Index reserve(const cpu::Problem& problem, Index tokens, Index pages, int max_threads);

  std::vector<Store> stores;
  /// The costliest first, so that workers finish together.
  std::vector<Task> tasks;
  std::vector<Split> splits;
  /// For all split blocks: at most 4 MiB for each thread.
  Index state_floats = 0;
  int store_threads = 1;
  int threads = 1;
};

}  // namespace sinkwell
