#include "attention/plan.h"

#include <algorithm>
#include <cmath>
#include <iterator>

namespace sinkwell {
namespace {

// Costs are in multiply-adds.
constexpr double kCostWorthThreads = 2e5;
constexpr double kStoreCostPerElement = 16;
/// Fetching a key costs about as much as using it for this many rows.
constexpr Index kRowsPerFetch = 4;

constexpr double kTasksPerThread = 8;
/// Blocks shrink in steps of whole register blocks, and no further than this.
constexpr Index kFewestRows = 12;

Index channels(const cpu::Problem& problem) {
  return problem.layer.spec.head_dim + value_dim(problem.layer.spec);
}

double cost_of(const cpu::Problem& problem, Index rows, Index keys) {
  return static_cast<double>(rows + kRowsPerFetch) * static_cast<double>(keys * channels(problem));
}

/// How many keys the sequence's middle query sees.
Index typical_keys(const Rule& rule, const SequenceView& sequence) {
  const Index middle = sequence.positions.begin + sequence.positions.size() / 2;
  return rule.sink_keys(middle).size() + rule.recent_keys(middle).size();
}

/// As many rows as fit a block, unless one segment for them would be more than a task's share.
Index rows_per_block(const cpu::Problem& problem, const SequenceView& sequence, double share) {
  const Index keys = std::min(kSegmentTokens, typical_keys(problem.layer.rule, sequence));
  Index rows = cpu::kBlockRows;
  while (rows > kFewestRows && cost_of(problem, rows, keys) > share) rows /= 2;
  return rows;
}

void add_block(Plan& plan, const cpu::Problem& problem, const cpu::RowBlock& block, double share) {
  const VisibleSegments segments(problem.layer.rule, block.queries(problem));
  const double cost = cost_of(problem, block.rows.size(), segments.keys());
  const Index parts = std::min(segments.size(), static_cast<Index>(std::ceil(cost / share)));
  if (parts <= 1) {
    plan.tasks.push_back({.block = block, .segments = {0, segments.size()}, .cost = cost});
    return;
  }
  // The parts halve towards the end, which leaves small tasks to even out the finish.
  Plan::Split split{.first_float = plan.state_floats};
  for (Range own; own.end < segments.size(); ++split.unfinished_tasks) {
    const Index half = ceil_div(segments.size() - own.end, 2);
    own = {own.end, own.end + std::min(half, ceil_div(segments.size(), parts))};
    Index keys = 0;
    for (Index segment = own.begin; segment < own.end; ++segment) keys += segments[segment].size();
    plan.tasks.push_back({.block = block,
                          .segments = own,
                          .split = std::ssize(plan.splits),
                          .cost = cost_of(problem, block.rows.size(), keys)});
  }
  plan.splits.push_back(split);
  plan.state_floats += segments.size() * block.segment_floats(problem);
}

void add_stores(Plan& plan, const Rule& rule, const SequenceView& sequence) {
  const PageGrid grid(rule);
  const Range pages = grid.cells_of(sequence.positions);
  for (Index page = pages.begin; page < pages.end; ++page) {
    plan.stores.push_back({&sequence, intersect(grid.positions_of(page), sequence.positions)});
  }
}

}  // namespace

void Plan::make(const cpu::Problem& problem, std::span<const SequenceView> sequences,
                int max_threads) {
  stores.clear();
  tasks.clear();
  splits.clear();
  state_floats = 0;

  const Rule& rule = problem.layer.rule;
  const Index kv_heads = problem.layer.spec.kv_heads;
  double cost = 0;
  for (const SequenceView& sequence : sequences) {
    if (sequence.positions.empty()) continue;
    const Index rows = sequence.positions.size() * problem.group;
    cost += cost_of(problem, rows, typical_keys(rule, sequence)) * static_cast<double>(kv_heads);
  }
  const auto stored = static_cast<double>(problem.key.shape[0] * kv_heads * channels(problem));
  store_threads = stored * kStoreCostPerElement < kCostWorthThreads ? 1 : max_threads;
  threads = cost < kCostWorthThreads ? 1 : max_threads;
  const double share =
      threads == 1 ? HUGE_VAL : std::max(kCostWorthThreads, cost / (threads * kTasksPerThread));

  for (const SequenceView& sequence : sequences) {
    if (!problem.layer.spec.shares) add_stores(*this, rule, sequence);
    const Index rows = sequence.positions.size() * problem.group;
    const Index step = rows_per_block(problem, sequence, share);
    for (Index head = 0; head < kv_heads; ++head) {
      for (Index row = 0; row < rows; row += step) {
        add_block(*this, problem, {&sequence, head, {row, std::min(row + step, rows)}}, share);
      }
    }
  }
  if (threads > 1) std::ranges::sort(tasks, std::ranges::greater(), &Task::cost);
}

}  // namespace sinkwell
