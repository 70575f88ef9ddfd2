// One call on a caller's own pages.
#include <algorithm>
#include <atomic>
#include <bit>
#include <limits>

#include "backends/cuda/calls.h"
#include "backends/cuda/kernels.h"
#include "backends/cuda/plan.h"
#include "core/refusal.h"

namespace sinkwell::cuda {
namespace {

constexpr Index kMostTokens = std::numeric_limits<std::int32_t>::max();
constexpr Index kWord = sizeof(std::uint64_t);

/// One word of host memory that every device can write. Graphs hold its address, so it is never
/// freed. Null before the first call.
std::atomic<std::uint64_t*> report_word = nullptr;

std::uint64_t* made_report_word() {
  static std::uint64_t* const kAddress = [] {
    void* memory = nullptr;
    require(cudaHostAlloc(&memory, kWord, cudaHostAllocPortable | cudaHostAllocMapped),
            "allocating pinned memory");
    auto* word = static_cast<std::uint64_t*>(memory);
    *word = 0;
    report_word = word;
    return word;
  }();
  return kAddress;
}

template <std::size_t Rank>
void check_integers(std::string_view name, const Integers<Rank>& integers, int device) {
  check_memory(name, integers.data, integers.is_int64 ? 8 : 4, device);
}

void check_batch_memory(const Checks& checks, int device) {
  const Problem& problem = checks.problem;
  const Lengths& given = checks.lengths;
  // NOLINTBEGIN(performance-no-int-to-ptr): these are addresses
  check_memory("attention: key_pages", reinterpret_cast<void*>(problem.keys.base), 16, device);
  check_memory("attention: value_pages", reinterpret_cast<void*>(problem.values.base), 16, device);
  // NOLINTEND(performance-no-int-to-ptr)
  check_integers("attention: page_table", problem.table, device);
  check_integers("store: slots", problem.slots, device);
  check_integers("attention: cu_seqlens_q", given.cu_seqlens_q, device);
  check_integers("attention: cu_seqlens_k", given.cu_seqlens_k, device);
  check_integers("attention: cu_seqlens_k_new", given.cu_seqlens_k_new, device);
  check_integers("attention: seqused_q", given.seqused_q, device);
  check_integers("attention: cache_seqlens", given.cache_seqlens, device);
  check_integers("attention: cache_batch_idx", given.cache_batch_idx, device);
  check_integers("attention: cache_leftpad", given.cache_leftpad, device);
  check_integers("attention: rotary_seqlens", given.rotary_seqlens, device);
}

Panels checked_panels(std::string_view name, const Pages& pages) {
  const Index size = value_bytes(pages.dtype);
  if (std::ranges::count(pages.shape, 0) > 0) return {};
  bool in_chunks = pages.strides[3] == 1;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    in_chunks = in_chunks && (pages.shape[axis] == 1 || pages.strides[axis] * size % 16 == 0);
  }
  if (!in_chunks) {
    refuse(name, " has strides ", to_text(pages.strides), ", but on cuda the last must be 1, and ",
           "the others multiples of 16 bytes. Pass a contiguous copy.");
  }
  return {reinterpret_cast<Index>(pages.data), pages.strides[0] * size, pages.strides[1] * size,
          pages.strides[2] * size};
}

void take_pages(std::string_view call, const Pages& keys, const Pages& values, Problem& problem) {
  if (!is_head_size(keys.shape[3]) || values.shape[3] != keys.shape[3]) {
    refuse(call, ": key_pages has heads of ", keys.shape[3], " and value_pages of ",
           values.shape[3], ", but on cuda both must be 64, 128 or 256, and equal.");
  }
  if (keys.dtype == DType::f32 || values.dtype != keys.dtype) {
    refuse(call, ": key_pages and value_pages must have one dtype on cuda: f16, bf16 or fp8.");
  }
  problem.stored = keys.dtype;
  problem.page_size = keys.shape[1];
  problem.keys = checked_panels("attention: key_pages", keys);
  problem.values = checked_panels("attention: value_pages", values);
}

void take_arrays(const SequenceArrays& arrays, Problem& problem) {
  const Lengths& lengths = arrays.lengths;
  check_bounds("attention: on cuda, the tokens in a page", lengths.page_size, 0, kMostTokens);
  if (lengths.paged) {
    check_bounds("attention: on cuda, the pages in a row of page_table",
                 lengths.page_table.shape[1], 0, kMostTokens / lengths.page_size);
  }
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
  problem.descale_new = problem.key.dtype != problem.stored;
  const Index shares = lengths.cu_seqlens_q.data == nullptr ? lengths.sequences : 1;
  problem.most_queries = lengths.query_rows / std::max<Index>(shares, 1);
  problem.most_segments =
      std::min(ceil_div(lengths.room(), kSegmentTokens),
               ceil_div(arrays.reach + problem.most_queries, kSegmentTokens) + 1);
}

// The workspace holds the verdict, the padding's slot and the claims, which are zeroed, then the
// spans and the states.
void run(Checks checks, const Launch& launch) {
  const Workspace& workspace = *launch.workspace;
  if (!workspace) refuse("attention: workspace is missing. Give a source of device memory.");
  Problem& problem = checks.problem;
  const Index added = problem.key.shape[0];
  if (problem.query.shape[0] + added == 0) return;
  const int device =
      checked_device(problem.query.shape[0] > 0 ? device_of("attention: query", problem.query.data)
                                                : device_of("attention: key", problem.key.data));
  check_batch_memory(checks, device);
  const Plan plan(problem, device);
  if (added > 0) {
    const auto claims = static_cast<std::uint64_t>(added + problem.batch);
    checks.claim_count = static_cast<Index>(std::bit_ceil(2 * claims));
  }
  const Index zeroed = (2 + checks.claim_count) * kWord;
  const Index tables = round_up(zeroed + problem.batch * Index{sizeof(Span)}, 2 * kWord);
  auto* memory = static_cast<std::byte*>(workspace(tables + plan.scratch_bytes()));
  if (memory == nullptr) refuse("attention: workspace gave no memory. Return device memory.");
  check_memory("attention: workspace", memory, 16, device);

  const OnDevice current(device);
  const auto on = static_cast<Stream>(launch.stream);
  checks.report = made_report_word();
  problem.refused = checks.refused = reinterpret_cast<std::uint64_t*>(memory);
  problem.padding_slot = checks.refused + 1;
  checks.claims = checks.refused + 2;
  if (problem.batch > 0) problem.spans = checks.spans = reinterpret_cast<Span*>(memory + zeroed);
  require(cudaMemsetAsync(memory, 0, static_cast<std::size_t>(zeroed), on), "clearing scratch");
  check_on_device(checks, on);
  plan.queue(problem, memory + tables, on);
}

}  // namespace

void attend_arrays(const Batch& batch, const Problem& problem, const Launch& launch) {
  const SequenceArrays& arrays = *batch.arrays;
  Checks checks{problem, arrays.lengths};
  take_pages("attention", arrays.key_pages, arrays.value_pages, checks.problem);
  take_arrays(arrays, checks.problem);
  if (arrays.lengths.sequences > 0) run(checks, launch);
}

void store_in_slots(const SlotStore& store, const Launch& launch) {
  const auto [pages, page_size, kv_heads, dim] = store.key_pages.shape;
  for (const SlotTokens& tokens : store.tokens) {
    Checks checks{{.rule = Rule(0, {}, {}, {}),
                   .dim = static_cast<int>(dim),
                   .kv_heads = static_cast<int>(kv_heads),
                   .key = tokens.key,
                   .value = tokens.value,
                   .slots = tokens.slots,
                   .key_scale = tokens.key_scales[0],
                   .value_scale = tokens.value_scales[0]},
                  {.pages = pages}};
    take_pages("store", store.key_pages, store.value_pages, checks.problem);
    run(checks, launch);
  }
}

Finding take_report() {
  std::uint64_t* word = report_word;
  if (word == nullptr || std::atomic_ref(*word).load() == 0) return {};
  return Report{std::atomic_ref(*word).exchange(0)}.finding();
}

}  // namespace sinkwell::cuda
