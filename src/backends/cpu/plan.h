#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "backends/cpu/problem.h"

namespace sinkwell::cpu {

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
    Index tasks = 0;
    Index unfinished_tasks = 0;
  };

  struct Task {
    RowBlock block;
    Range segments;
    /// An index into `splits`, or -1 for a whole block.
    Index split = -1;
    double cost = 0;
  };

  /// All that a plan depends on. Sequences count by their step, and a batch without one never
  /// finds its plan made.
  struct Purpose {
    Purpose() = default;
    Purpose(const Problem& problem, int max_threads);
    bool operator==(const Purpose&) const = default;

    std::uint64_t step = 0;
    std::array<Index, 12> sizes = {};
  };

  /// Replaces the contents, and keeps the vectors' memory.
  void make(const Problem& problem, int max_threads);
  /// Readies it for another layer of the same purpose.
  void renew();

  /// Makes room for any plan of one sequence that brings up to `tokens` and sees up to `pages`.
  /// Returns the most `state_floats` of those plans.
  Index reserve(const Problem& problem, Index tokens, Index pages, int max_threads);

  Purpose purpose;
  std::vector<Store> stores;
  /// The costliest first, so that workers finish together.
  std::vector<Task> tasks;
  std::vector<Split> splits;
  /// For all split blocks: at most 4 MiB for each thread.
  Index state_floats = 0;
  int store_threads = 1;
  int threads = 1;
};

}  // namespace sinkwell::cpu
