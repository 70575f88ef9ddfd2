#include "backends/gpu/plan.h"

#include <algorithm>
#include <numeric>

#include "backends/gpu/shapes.h"
#include "core/refusal.h"

namespace sinkwell::gpu {
namespace {

/// Without a cap, the states of split blocks would grow as queries x keys.
constexpr Index kMostStateBytes = Index{64} << 20;
/// A multiprocessor holds two or three blocks. Keeping a segment's states costs little if there are
/// few rows, so decode is cut much finer than that, which evens out the finish.
constexpr Index kBlocksToFill = 2;
constexpr Index kBlocksToBalance = 16;
constexpr Index kFewRows = 16;
constexpr Index kMostInt = std::numeric_limits<int>::max();

void check_tensors(const CallSite& site, const Problem& problem) {
  site.check_tensor("attention: query", problem.query);
  site.check_tensor("attention: value_query", problem.value_query);
  site.check_tensor("attention: out", problem.out);
  site.check_tensor("attention: key", problem.key);
  site.check_tensor("attention: value", problem.value);
  site.check_tensor("attention: alibi_slopes", problem.alibi_slopes);
  site.check_tensor("attention: q_descale", problem.q_descale);
  site.check_tensor("attention: k_descale", problem.k_descale);
  site.check_tensor("attention: v_descale", problem.v_descale);
  site.check_tensor("attention: rotary_cos", problem.rotary.cos);
  site.check_tensor("attention: rotary_sin", problem.rotary.sin);
  if (problem.query.shape[0] == 0) return;
  site.check_memory("attention: lse", problem.lse, sizeof(float));
  site.check_memory("attention: sinks", problem.sinks, sizeof(float));
}

/// Whether 16 bits cannot hold its elements.
bool needs_floats(const Side& side) {
  return side.dtype == DType::f32 || (is_block(side.dtype) && !side.is_scaled());
}

DType operand_of(const Side& side, const Problem& problem) {
  if (needs_floats(problem.keys) || needs_floats(problem.values)) return DType::f32;
  if (side.is_scaled()) return DType::bf16;
  if (value_bytes(side.dtype) == 2) return side.dtype;
  return problem.query.dtype == DType::f16 ? DType::f16 : DType::bf16;
}

/// For a kernel in which each warp works on one head in shared memory.
LaunchShape shape_for_heads(const Runtime& runtime, const Problem& problem, Index heads) {
  return {ceil_div(heads, kTaskWarps), 1, kTaskWarps * runtime.lanes(),
          sizeof(float) * kTaskWarps * static_cast<std::size_t>(problem.head_floats())};
}

}  // namespace

Problem problem_of(const Batch& batch) {
  return {.rule = batch.layer.rule,
          .kv_heads = static_cast<int>(batch.layer.spec.kv_heads),
          .group = static_cast<int>(batch.group),
          .query = batch.query,
          .out = batch.out,
          .lse = batch.lse,
          .key = batch.key,
          .value = batch.value,
          .scale = static_cast<float>(batch.scale),
          .softcap = static_cast<float>(batch.softcap),
          .sinks = batch.sinks,
          .alibi_slopes = {batch.alibi_slopes, DType::f32, {1, batch.query.shape[1]}, {0, 1}}};
}

Outlook outlook_of(const Batch& batch) {
  Outlook outlook;
  for (const SequenceView& sequence : batch.sequences) {
    if (sequence.places.empty()) continue;
    outlook.most_queries = std::max(outlook.most_queries, sequence.places.size());
    outlook.most_segments = std::max(
        outlook.most_segments, VisibleSegments(sequence.rule(batch.layer), sequence.places).size());
  }
  return outlook;
}

void check_scored(const Runtime& runtime, std::string_view what, Index channels) {
  if (channels <= kMostScored) return;
  refuse(what, " is ", channels, ", but on ", runtime.name(), " must be at most ", kMostScored,
         ". Use the cpu.");
}

Plan::Plan(const CallSite& site, Problem& problem, const Outlook& outlook)
    : runtime_(site.runtime()),
      problem_(problem),
      rows_(problem.query.shape[0] * problem.query.shape[1]) {
  check_bounds("attention: on a GPU, tokens x query heads", rows_, 0, kMostInt);
  check_bounds("attention: on a GPU, new tokens x kv_heads",
               problem.key.shape[0] * problem.kv_heads, 0, kMostInt);
  check_bounds("attention: on a GPU, sequences x kv_heads", Index{problem.batch} * problem.kv_heads,
               0, kMostInt / 16);
  check_tensors(site, problem);
  if (rows_ == 0) return;
  problem.keys.operand = operand_of(problem.keys, problem);
  problem.values.operand = operand_of(problem.values, problem);
  problem.tiling = runtime_.tiling(problem, outlook.most_queries * problem.group);
  plan_states(outlook);
  plan_queries();
}

void Plan::plan_states(const Outlook& outlook) {
  const Index bytes = rows_ * problem_.state_floats() * Index{sizeof(float)};
  const Index sequences = problem_.lists.are_given() ? problem_.query.shape[0] : problem_.batch;
  const Index runs = sequences * problem_.kv_heads;
  const Index blocks = std::max(runs, rows_ / problem_.tiling.rows) * problem_.slices();
  const Index wanted =
      runtime_.multiprocessors() * (rows_ <= kFewRows * runs ? kBlocksToBalance : kBlocksToFill);
  const Index states = std::min(outlook.most_segments, kMostStateBytes / bytes);
  parts_ = std::max<Index>(1, std::min({states, outlook.most_parts, ceil_div(wanted, blocks)}));
  if (parts_ > 1) problem_.most_states = static_cast<int>(states);
  // Only the merge has a whole row at hand to unmix.
  if (parts_ > 1 || problem_.values.mixed > 1) state_bytes_ = problem_.most_states * bytes;
}

void Plan::plan_queries() {
  const ConstTensor& query = problem_.query;
  const Index size = value_bytes(problem_.keys.operand);
  const auto stride = [&](std::size_t axis) {
    return query.shape[axis] == 1 ? 0 : query.strides[axis] * size;
  };
  const auto address = reinterpret_cast<Index>(query.data);
  const bool in_chunks =
      query.dtype == problem_.keys.operand && query.strides[2] == 1 &&
      (address | stride(0) | stride(1) | query.shape[2] * size) % kChunkBytes == 0;
  // `out` may be the query itself, which one slice would overwrite while another reads it.
  const bool will_do = in_chunks && problem_.rotary.pairs == 0 && problem_.keys.mixed == 1 &&
                       problem_.value_query.data == nullptr &&
                       (problem_.slices() == 1 || state_bytes_ > 0);
  if (will_do) {
    problem_.query_rows = {address, stride(0), stride(1), 0,
                           static_cast<int>(query.shape[2] * size / kChunkBytes)};
    return;
  }
  const auto chunks = static_cast<int>(problem_.query_channels() * size / kChunkBytes);
  const Index row =
      chunks * Index{kChunkBytes} + problem_.query_pair_floats() * Index{sizeof(float)};
  const Index sink_offset = problem_.rotary.streaming ? rows_ * row : 0;
  problem_.query_rows = {0, query.shape[1] * row, row, sink_offset, chunks, true};
  query_bytes_ = rows_ * row + sink_offset;
}

void Plan::queue(std::byte* scratch, Stream stream) const {
  if (query_bytes_ > 0) problem_.query_rows.base = reinterpret_cast<Index>(scratch);
  if (state_bytes_ > 0) problem_.states = reinterpret_cast<float*>(scratch + query_bytes_);
  const auto heads = problem_.heads_to_prepare();
  if (const Index count = std::reduce(heads.begin(), heads.end()); count > 0) {
    runtime_.launch(Kernel::prepare, shape_for_heads(runtime_, problem_, count), stream, &problem_);
  }
  if (rows_ == 0) return;
  runtime_.attend(problem_, parts_, stream);
  if (state_bytes_ > 0) {
    runtime_.launch(Kernel::merge, shape_for_heads(runtime_, problem_, rows_), stream, &problem_);
  }
}

}  // namespace sinkwell::gpu
