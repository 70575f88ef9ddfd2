#include "backends/cpu/plan.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iterator>

#include "backends/cpu/scratch.h"

namespace sinkwell::cpu {
namespace {

// Costs are in multiply-adds.
/// About 8 microseconds. A smaller task loses more by its cold start than a thread gains.
constexpr double kCostWorthThreads = 6e5;
constexpr double kMoveCostPerElement = 48;
/// Fetching a key costs about as much as using it for this many rows.
constexpr Index kRowsPerFetch = 4;

constexpr double kTasksPerThread = 8;
/// Blocks shrink in steps of whole register blocks. Below two of those, fetching keys again for
/// each block costs so much that it is done only to keep threads from idling.
constexpr Index kRegisterRows = 6;
/// Heads share a block that is split only up to so many rows.
constexpr Index kSplitRows = 16;
/// 4 MiB. Without a cap, the states of split blocks would grow as queries x keys.
constexpr Index kStateFloatsPerThread = Index{1} << 20;

/// A listed key is gathered for each token, and so costs about as much as this many others.
constexpr Index kListedCost = 3;

/// What a block's keys cost, in keys of the rule: those of all its segments, or of one.
Index keys_of(const BlockSegments& segments) {
  return (segments.ruled_count > 0 ? segments.ruled.keys() : 0) +
         kListedCost * segments.listed_keys;
}

Index keys_of(const BlockSegments& segments, Index i) {
  if (i < segments.ruled_count) return segments.ruled[i].size();
  const Index before = (i - segments.ruled_count) * kSegmentTokens;
  return kListedCost * std::min(kSegmentTokens, segments.listed_keys - before);
}

Index channels(const Problem& problem) {
  return problem.layer.spec.head_dim + value_dim(problem.layer.spec);
}

/// For one KV head.
double cost_of(const Problem& problem, Index rows, Index keys) {
  return static_cast<double>(rows + kRowsPerFetch) * static_cast<double>(keys * channels(problem));
}

double cost_of(const Problem& problem, const RowBlock& block, Index keys) {
  return static_cast<double>(block.kv_heads.size()) * cost_of(problem, block.rows.size(), keys);
}

/// In blocks of the full size.
double cost_of(const Problem& problem, const SequenceView& sequence) {
  const Index rows = sequence.places.size() * problem.group;
  const Range heads{0, problem.layer.spec.kv_heads};
  double cost = 0;
  for (Index row = 0; row < rows; row += kBlockRows) {
    const RowBlock block{&sequence, heads, {row, std::min(row + kBlockRows, rows)}};
    cost += cost_of(problem, block, keys_of(block.segments(problem)));
  }
  return cost;
}

/// How large tasks may be. Each costs a start of its own, and only the last ones need to be small
/// for an even finish, so they shrink with the work that is left.
struct Shares {
  /// A sequence that costs no more is never split.
  double even;
  double left;
  int threads;

  /// Half a thread's part, so that one that runs at half the speed does not hold the others up.
  [[nodiscard]] double next() const { return std::max(kCostWorthThreads, left / (2 * threads)); }
};

void add_block(Plan& plan, const Problem& problem, const RowBlock& block, bool may_split,
               Shares& shares) {
  const BlockSegments segments = block.segments(problem);
  const auto cost_of_segment = [&](Index i) {
    return cost_of(problem, block, keys_of(segments, i));
  };
  const double cost = cost_of(problem, block, keys_of(segments));
  if (!may_split || segments.size() <= 1 || cost <= shares.next()) {
    plan.tasks.push_back({.block = block, .segments = {0, segments.size()}, .cost = cost});
    if (may_split) shares.left -= cost;
    return;
  }
  Plan::Split split{.first_float = plan.state_floats};
  for (Range own; own.end < segments.size(); ++split.tasks) {
    own = {own.end, own.end + 1};
    double own_cost = cost_of_segment(own.begin);
    while (own.end < segments.size() && own_cost + cost_of_segment(own.end) <= shares.next()) {
      own_cost += cost_of_segment(own.end++);
    }
    plan.tasks.push_back(
        {.block = block, .segments = own, .split = std::ssize(plan.splits), .cost = own_cost});
    shares.left -= own_cost;
  }
  plan.splits.push_back(split);
  plan.state_floats += segments.size() * block.segment_floats(problem);
}

/// The length of the fewest, and most even, pieces of `total` that are no longer than `most`.
Index even_piece(Index total, Index most) { return ceil_div(total, ceil_div(total, most)); }

/// A few rows go together for several heads, whose keys lie side by side in memory.
Index most_heads(const Problem& problem, Index rows, bool will_split) {
  // The states of a split block are costly to keep, but a caller's memory is read much more slowly
  // a head at a time. There, a page of all the block's heads is fetched ahead at once.
  if (problem.caller == nullptr) return (will_split ? kSplitRows : kBlockRows) / rows;
  const Index bytes = problem.format.head_bytes;
  return std::min(kBlockRows / rows, kMostRuns * kRunBytes / bytes);
}

/// Splits keys among tasks if there is room for the states, and otherwise only rows.
void add_tasks(Plan& plan, const Problem& problem, const SequenceView& sequence, Shares& shares) {
  const Index kv_heads = problem.layer.spec.kv_heads;
  const Index rows = sequence.places.size() * problem.group;
  const BlockSegments segments = RowBlock{&sequence, {}, {0, rows}}.segments(problem);
  const Index room = plan.threads * kStateFloatsPerThread - plan.state_floats;
  const double cost = cost_of(problem, sequence);
  const bool may_split = cost > shares.even && segments.size() > 1 &&
                         rows * kv_heads <= room / (segments.size() * state_floats(problem));

  const Index keys = may_split ? std::min(kSegmentTokens, keys_of(segments)) : keys_of(segments);
  const auto fits = [&](Index heads, Index own_rows, double count) {
    return static_cast<double>(heads) * cost_of(problem, own_rows, keys) <= count * shares.even;
  };
  Index step = round_up(even_piece(rows, kBlockRows), kRegisterRows);
  while (step > 2 * kRegisterRows && !fits(1, step, 1.5)) step = round_up(step / 2, kRegisterRows);
  while (step > 3 && !fits(1, std::min(step, rows), 0.75 * kTasksPerThread)) step /= 2;
  const bool will_split = may_split && cost > shares.next();
  Index heads = even_piece(kv_heads, std::max<Index>(1, most_heads(problem, rows, will_split)));
  // For a caller's memory, keeping heads together is worth fewer tasks.
  const double count = problem.caller == nullptr ? 1.5 : kTasksPerThread / 1.5;
  while (heads > 1 && !fits(heads, rows, count)) heads = ceil_div(heads, 2);
  for (Index head = 0; head < kv_heads; head += heads) {
    for (Index row = 0; row < rows; row += step) {
      const RowBlock block{
          &sequence, {head, std::min(head + heads, kv_heads)}, {row, std::min(row + step, rows)}};
      add_block(plan, problem, block, may_split, shares);
    }
  }
}

void add_stores(Plan& plan, const CheckedLayer& layer, const SequenceView& sequence) {
  const PageGrid grid(layer.rule);
  const Range pages = grid.cells_of(sequence.places);
  // Heads that go together share the work on RoPE's angles.
  const Index heads = ceil_div(layer.spec.kv_heads, ceil_div(plan.store_threads, pages.size()));
  for (Index page = pages.begin; page < pages.end; ++page) {
    for (Index head = 0; head < layer.spec.kv_heads; head += heads) {
      plan.stores.push_back({&sequence,
                             {head, std::min(head + heads, layer.spec.kv_heads)},
                             intersect(grid.positions_of(page), sequence.places)});
    }
  }
}

}  // namespace

int threads_to_move(double elements, int max_threads) {
  return elements * kMoveCostPerElement < kCostWorthThreads ? 1 : max_threads;
}

// The bounds are loose, which costs nothing: memory that no plan reaches is never touched.
Index Plan::reserve(const Problem& problem, Index tokens, Index pages, int max_threads) {
  const Index kv_heads = problem.layer.spec.kv_heads;
  // Sink tokens and the others are two runs, and the second may start anywhere in a cell.
  stores.reserve(static_cast<std::size_t>((ceil_div(tokens, kPageTokens) + 2) * kv_heads));
  const Index segments = ceil_div(pages * kPageTokens, kSegmentTokens) + 2;
  // A block has at least one row, and a task of a split block at least one row's state.
  const Index rows = tokens * problem.group * kv_heads;
  const Index most_states = max_threads * kStateFloatsPerThread / cpu::state_floats(problem);
  const Index states = std::min(most_states, std::min(rows, most_states) * segments);
  tasks.reserve(static_cast<std::size_t>(std::max(rows, states)));
  splits.reserve(static_cast<std::size_t>(std::min(rows, states)));
  return states * cpu::state_floats(problem);
}

Plan::Purpose::Purpose(const Problem& problem, int max_threads) : step(problem.step) {
  const Layer& spec = problem.layer.spec;
  sizes = {spec.sink_tokens,       spec.window.value_or(0),
           spec.chunk.value_or(0), spec.kv_heads,
           spec.head_dim,          value_dim(spec),
           problem.group,          cpu::state_floats(problem),
           problem.key.shape[0],   max_threads,
           problem.most_ids(),     problem.selection == nullptr ? 0 : problem.selection->block};
}

void Plan::renew() {
  for (Split& split : splits) split.unfinished_tasks = split.tasks;
}

void Plan::make(const Problem& problem, int max_threads) {
  const std::span<const SequenceView> sequences = problem.sequences;
  purpose = {};
  stores.clear();
  tasks.clear();
  splits.clear();
  state_floats = 0;

  double cost = 0;
  for (const SequenceView& sequence : sequences) cost += cost_of(problem, sequence);
  const Index stored = problem.key.shape[0] * problem.layer.spec.kv_heads * channels(problem);
  store_threads = threads_to_move(static_cast<double>(stored), max_threads);
  threads = cost < kCostWorthThreads ? 1 : max_threads;
  const double even =
      threads == 1 ? HUGE_VAL : std::max(kCostWorthThreads, cost / (threads * kTasksPerThread));
  Shares shares{even, cost, threads};

  for (const SequenceView& sequence : sequences) {
    if (sequence.places.empty()) continue;
    if (stored > 0) add_stores(*this, problem.layer, sequence);
    if (problem.group > 0) add_tasks(*this, problem, sequence, shares);
  }
  if (threads > 1) std::ranges::sort(tasks, std::ranges::greater(), &Task::cost);
  purpose = {problem, max_threads};
}

}  // namespace sinkwell::cpu
