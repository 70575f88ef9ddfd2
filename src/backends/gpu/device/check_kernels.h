#pragma once

#include "backends/gpu/checks.h"
#include "backends/gpu/device/places.h"

// Checks what only the device can read.
namespace sinkwell::gpu {

/// Judges one sequence, or one token of a store.
class Judge {
 public:
  SINKWELL_DEVICE Judge(const Checks& checks, Index index) : checks_(checks), index_(index) {}

  /// The first flaw of a call is reported, unless the host has yet to read an earlier call's.
  SINKWELL_DEVICE void report(Flaw flaw, Index value, Index /*most*/ = 0) const {
    const std::uint64_t word = Report::of({flaw, index_, value}).word;
    volatile std::uint64_t* to_host = checks_.report;
    if (swap_if_zero(checks_.refused, word) == 0 && *to_host == 0) *to_host = word;
  }

  /// All threads of the block ask together.
  [[nodiscard]] SINKWELL_DEVICE bool follows_an_empty_writer() const {
    const Lengths& given = checks_.lengths;
    const Integers<1>& offsets = given.cu_seqlens_k_new;
    bool taken = false;
    for (Index i = thread_index(); i < index_ && !taken; i += kCheckThreads) {
      taken = integer_at(given.cache_seqlens, i) == 0 &&
              (offsets.data == nullptr || integer_at(offsets, i) < integer_at(offsets, i + 1)) &&
              starts_in(given, i) == starts_in(given, index_);
    }
    return any_in_block(taken);
  }

  /// False if it has been claimed before. The table fills up only in a call that is refused.
  [[nodiscard]] SINKWELL_DEVICE bool claim(Index name) const {
    const std::uint64_t key = static_cast<std::uint64_t>(name) * 2 + 1;
    const volatile std::uint64_t* refused = checks_.refused;
    const auto start = static_cast<Index>(key * 0x9e3779b97f4a7c15U >> 32U);
    for (Index i = 0; i < checks_.claim_count && *refused == 0; ++i) {
      const std::uint64_t found =
          swap_if_zero(&checks_.claims[(start + i) & (checks_.claim_count - 1)], key);
      if (found == 0 || found == key) return found == 0;
    }
    return true;
  }

 private:
  const Checks& checks_;
  Index index_;
};

/// A block for each sequence. Its threads all make the span, and then share its pages and tokens.
SINKWELL_KERNEL(kCheckThreads) static void check_batch_kernel(SINKWELL_PARAMETER(Checks) checks) {
  const Problem& problem = checks.problem;
  const Lengths& given = checks.lengths;
  const Judge judge(checks, block_index().x);
  const ExtentReader reader(given, block_index().x, judge);
  Span span{};
  if (!reader.read(span)) return;
  span.first_position = span.keys - span.queries;
  span.paging = given.paged ? Paging::listed_pages : Paging::one_page;
  if (thread_index() == 0) {
    checks.spans[block_index().x] = span;
    if (span.added > 0 && given.cache_batch_idx.data != nullptr && !judge.claim(-1 - span.row)) {
      judge.report(Flaw::shared_row, span.row);
    }
  }
  if (!given.paged) return;
  const Range columns = span.columns(problem.page_size);
  for (Index i = columns.begin + thread_index(); i < columns.end; i += kCheckThreads) {
    const Index page = integer_at(problem.table, span.row, i);
    if (!reader.within(page, 0, given.pages - 1, Flaw::page_table)) return;
  }
  for (Index key = span.keys - span.added + thread_index(); key < span.keys; key += kCheckThreads) {
    const Place place = place_of(problem, span, {}, key);
    if (!reader.within(place.page, 0, given.pages - 1, Flaw::page_table)) return;
    if (!judge.claim(place.page * problem.page_size + place.offset)) {
      judge.report(Flaw::shared_slot, place.page);
    }
  }
}

/// A thread for each token of a store.
SINKWELL_KERNEL(kCheckThreads) static void check_slots_kernel(SINKWELL_PARAMETER(Checks) checks) {
  const Problem& problem = checks.problem;
  const Index token = Index{block_index().x} * kCheckThreads + thread_index();
  if (token >= problem.slots.shape[0]) return;
  const Judge judge(checks, token);
  const Index slot = integer_at(problem.slots, token);
  if (slot < -1 || slot >= checks.lengths.pages * problem.page_size) {
    judge.report(Flaw::slot, slot);
  } else if (slot >= 0 && !judge.claim(slot)) {
    const std::uint64_t own = static_cast<std::uint64_t>(slot) + 1;
    const std::uint64_t found = swap_if_zero(problem.padding_slot, own);
    if (found != 0 && found != own) judge.report(Flaw::repeated_slot, slot);
  }
}

}  // namespace sinkwell::gpu
