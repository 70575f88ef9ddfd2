// One call on a caller's own pages.
#include <atomic>
#include <bit>

#include "backends/cuda/backend.h"
#include "backends/cuda/kernels.h"
#include "backends/cuda/plan.h"
#include "core/refusal.h"

namespace sinkwell::cuda {
namespace {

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

void check_batch_memory(const Batch& batch, int device) {
  const Problem& problem = batch.problem;
  const Lengths& given = batch.lengths;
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

}  // namespace

// The workspace holds the verdict, the padding's slot and the claims, which are zeroed, then the
// spans and the states.
void run_batch(Batch batch, const Workspace& workspace, void* stream) {
  Problem& problem = batch.problem;
  const Index added = problem.key.shape[0];
  const int device =
      checked_device(problem.query.shape[0] > 0 ? device_of("attention: query", problem.query.data)
                                                : device_of("attention: key", problem.key.data));
  check_batch_memory(batch, device);
  const Plan plan(problem, device);
  if (added > 0) {
    const auto claims = static_cast<std::uint64_t>(added + problem.batch);
    batch.claim_count = static_cast<Index>(std::bit_ceil(2 * claims));
  }
  const Index zeroed = (2 + batch.claim_count) * kWord;
  const Index tables = round_up(zeroed + problem.batch * Index{sizeof(Span)}, 2 * kWord);
  auto* memory = static_cast<std::byte*>(workspace(tables + plan.scratch_bytes()));
  if (memory == nullptr) refuse("attention: workspace gave no memory. Return device memory.");
  check_memory("attention: workspace", memory, 16, device);

  const OnDevice current(device);
  const auto on = static_cast<Stream>(stream);
  batch.report = made_report_word();
  problem.refused = batch.refused = reinterpret_cast<std::uint64_t*>(memory);
  problem.padding_slot = batch.refused + 1;
  batch.claims = batch.refused + 2;
  if (problem.batch > 0) problem.spans = batch.spans = reinterpret_cast<Span*>(memory + zeroed);
  require(cudaMemsetAsync(memory, 0, static_cast<std::size_t>(zeroed), on), "clearing scratch");
  check_on_device(batch, on);
  plan.queue(problem, memory + tables, on);
}

Report take_report() {
  std::uint64_t* word = report_word;
  if (word == nullptr || std::atomic_ref(*word).load() == 0) return {};
  return {std::atomic_ref(*word).exchange(0)};
}

}  // namespace sinkwell::cuda
