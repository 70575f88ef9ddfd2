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
/// 4 MiB. Without a cap, the states of split blocks would grow as queries x keys.
constexpr Index kStateFloatsPerThread = Index{1} << 20;

Index channels(const cpu::Problem& problem) {
  return problem.layer.spec.head_dim + value_dim(problem.layer.spec);
}

double cost_of(const cpu::Problem& problem, Index rows, Index keys) {
  return static_cast<double>(rows + kRowsPerFetch) * static_cast<double>(keys * channels(problem));
}

/// The cost of a sequence's rows for one KV head, in blocks of the full size.
double cost_of(const cpu::Problem& problem, const SequenceView& sequence) {
  const Index rows = sequence.places.size() * problem.group;
  double cost = 0;
  for (Index row = 0; row < rows; row += cpu::kBlockRows) {
    const cpu::RowBlock block{&sequence, 0, {row, std::min(row + cpu::kBlockRows, rows)}};
    const VisibleSegments segments(problem.layer.rule, block.queries(problem));
    cost += cost_of(problem, block.rows.size(), segments.keys());
  }
  return cost;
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

/// Splits keys among tasks if there is room for the states, and otherwise only rows.
void add_tasks(Plan& plan, const cpu::Problem& problem, const SequenceView& sequence,
               double share) {
  const VisibleSegments segments(problem.layer.rule,
                                 sequence.positions_of({0, sequence.places.size()}));
  const Index kv_heads = problem.layer.spec.kv_heads;
  const Index rows = sequence.places.size() * problem.group;
  const Index room = plan.threads * kStateFloatsPerThread - plan.state_floats;
  const bool may_split = rows * kv_heads <= room / (segments.size() * cpu::state_floats(problem));

  const Index keys = may_split ? std::min(kSegmentTokens, segments.keys()) : segments.keys();
  Index step = cpu::kBlockRows;
  while (step > kFewestRows && cost_of(problem, step, keys) > share) step /= 2;
  for (Index head = 0; head < kv_heads; ++head) {
    for (Index row = 0; row < rows; row += step) {
      const cpu::RowBlock block{&sequence, head, {row, std::min(row + step, rows)}};
      add_block(plan, problem, block, may_split ? share : HUGE_VAL);
    }
  }
}

void add_stores(Plan& plan, const Rule& rule, const SequenceView& sequence) {
  const PageGrid grid(rule);
  const Range pages = grid.cells_of(sequence.places);
  for (Index page = pages.begin; page < pages.end; ++page) {
    plan.stores.push_back({&sequence, intersect(grid.positions_of(page), sequence.places)});
  }
}

}  // namespace

void Plan::make(const cpu::Problem& problem, std::span<const SequenceView> sequences,
                int max_threads) {
  stores.clear();
  tasks.clear();
  splits.clear();
  state_floats = 0;

  const Index kv_heads = problem.layer.spec.kv_heads;
  double cost = 0;
  for (const SequenceView& sequence : sequences) cost += cost_of(problem, sequence);
  cost *= static_cast<double>(kv_heads);
  const auto stored = static_cast<double>(problem.key.shape[0] * kv_heads * channels(problem));
  store_threads = stored * kStoreCostPerElement < kCostWorthThreads ? 1 : max_threads;
  threads = cost < kCostWorthThreads ? 1 : max_threads;
  const double share =
      threads == 1 ? HUGE_VAL : std::max(kCostWorthThreads, cost / (threads * kTasksPerThread));

  for (const SequenceView& sequence : sequences) {
    if (sequence.places.empty()) continue;
    if (!problem.layer.spec.shares) add_stores(*this, problem.layer.rule, sequence);
    add_tasks(*this, problem, sequence, share);
  }
  if (threads > 1) std::ranges::sort(tasks, std::ranges::greater(), &Task::cost);
}

}  // namespace sinkwell
