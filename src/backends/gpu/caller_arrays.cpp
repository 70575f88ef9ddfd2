// Calls whose lengths, tables and slots are in the device's memory.
#include <algorithm>
#include <bit>
#include <limits>

#include "backends/gpu/calls.h"
#include "backends/gpu/checks.h"
#include "backends/gpu/patches.h"
#include "core/refusal.h"

namespace sinkwell::gpu {
namespace {

/// A `Report` holds no larger number.
constexpr Index kMostTokens = std::numeric_limits<std::int32_t>::max();

template <std::size_t Rank>
void check_integers(const CallSite& site, std::string_view name, const Integers<Rank>& integers) {
  site.check_memory(name, integers.data, integers.is_int64 ? 8 : 4);
}

void check_lengths(const CallSite& site, const Lengths& given) {
  check_bounds("attention: on a GPU, the tokens in a page", given.page_size, 0, kMostTokens);
  if (given.paged) {
    check_bounds("attention: on a GPU, the pages in a row of page_table", given.page_table.shape[1],
                 0, kMostTokens / given.page_size);
  }
  check_integers(site, "attention: page_table", given.page_table);
  check_integers(site, "attention: cu_seqlens_q", given.cu_seqlens_q);
  check_integers(site, "attention: cu_seqlens_k", given.cu_seqlens_k);
  check_integers(site, "attention: cu_seqlens_k_new", given.cu_seqlens_k_new);
  check_integers(site, "attention: seqused_q", given.seqused_q);
  check_integers(site, "attention: cache_seqlens", given.cache_seqlens);
  check_integers(site, "attention: cache_batch_idx", given.cache_batch_idx);
  check_integers(site, "attention: cache_leftpad", given.cache_leftpad);
  check_integers(site, "attention: rotary_seqlens", given.rotary_seqlens);
}

void take_arrays(const SequenceArrays& arrays, Problem& problem) {
  const Lengths& lengths = arrays.lengths;
  problem.batch = static_cast<int>(lengths.sequences);
  problem.table = lengths.page_table;
  problem.rotary = {.pairs = static_cast<int>(arrays.rotary_cos.shape[1]),
                    .interleaved = arrays.rotary_interleaved,
                    .queries_advance = lengths.queries_advance,
                    .cos = arrays.rotary_cos,
                    .sin = arrays.rotary_sin};
  problem.q_descale = arrays.q_descale;
  problem.k_descale = arrays.k_descale;
  problem.v_descale = arrays.v_descale;
  problem.alibi_slopes = arrays.alibi_slopes;
  problem.descale_new = problem.key.dtype != problem.keys.dtype;
}

Outlook widest_outlook(const SequenceArrays& arrays) {
  const Lengths& lengths = arrays.lengths;
  // With offsets, every sequence but the longest is taken to bring a token.
  const Index queries = lengths.cu_seqlens_q.data == nullptr
                            ? lengths.query_rows / lengths.sequences
                            : std::max<Index>(lengths.query_rows - lengths.sequences + 1, 1);
  return {queries, std::min(ceil_div(lengths.room(), kSegmentTokens),
                            ceil_div(arrays.reach + queries, kSegmentTokens) + 1)};
}

// The workspace holds the verdict, the padding's slot and the claims, which are zeroed, then the
// spans and the plan's scratch.
void run(const CallSite& site, Checks& checks, const Outlook& outlook, const Launch& launch) {
  const Runtime& runtime = site.runtime();
  Problem& problem = checks.problem;
  const Plan plan(site, problem, outlook);
  const Index added = problem.key.shape[0];
  if (added > 0) {
    const auto claims = static_cast<std::uint64_t>(added + problem.batch);
    checks.claim_count = static_cast<Index>(std::bit_ceil(2 * claims));
  }
  const Index zeroed = (2 + checks.claim_count) * kWordBytes;
  const Index tables = round_up(zeroed + problem.batch * Index{sizeof(Span)}, kChunkBytes);
  std::byte* memory = take_workspace(site, launch, tables + plan.scratch_bytes());

  checks.report = runtime.report_word();
  problem.refused = checks.refused = reinterpret_cast<Word*>(memory);
  problem.padding_slot = checks.refused + 1;
  checks.claims = checks.refused + 2;
  runtime.clear(memory, zeroed, launch.stream);
  if (problem.batch > 0) {
    problem.spans = checks.spans = reinterpret_cast<Span*>(memory + zeroed);
    runtime.launch(Kernel::check_batch, {problem.batch, 1, kCheckThreads}, launch.stream, &checks);
  } else {
    runtime.launch(Kernel::check_slots, {ceil_div(added, kCheckThreads), 1, kCheckThreads},
                   launch.stream, &checks);
  }
  plan.queue(memory + tables, launch.stream);
}

}  // namespace

void attend_arrays(const Runtime& runtime, const Batch& batch, const Launch& launch) {
  const SequenceArrays& arrays = *batch.arrays;
  const bool asks = batch.query.shape[0] > 0;
  if (arrays.lengths.sequences == 0 || (!asks && batch.key.shape[0] == 0)) return;
  const CallSite site(runtime, asks ? "attention: query" : "attention: key",
                      asks ? batch.query.data : batch.key.data, launch.stream);
  check_lengths(site, arrays.lengths);
  Checks checks{caller_problem(site, batch), arrays.lengths};
  take_arrays(arrays, checks.problem);
  run(site, checks, widest_outlook(arrays), launch);
}

void store_in_device_slots(const Runtime& runtime, const SlotStore& store, const Launch& launch) {
  for (const SlotTokens& tokens : store.tokens) {
    if (tokens.key.shape[0] == 0) continue;
    const CallSite site(runtime, "store: key", tokens.key.data, launch.stream);
    check_integers(site, "store: slots", tokens.slots);
    Checks checks{store_problem(site, store, tokens), {.pages = store.key_pages.shape[0]}};
    checks.problem.slots = tokens.slots;
    checks.problem.key_scale = tokens.key_scales[0];
    checks.problem.value_scale = tokens.value_scales[0];
    run(site, checks, {}, launch);
  }
}

}  // namespace sinkwell::gpu
