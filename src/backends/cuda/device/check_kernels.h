#pragma once

#include "backends/cuda/batch.h"
#include "backends/cuda/device/places.h"

// Checks what only the device can read. No number is used as an index before it has passed.
namespace sinkwell::cuda {

inline constexpr int kCheckThreads = 128;

/// Checks one sequence, or one token of a store.
class Checker {
 public:
  SINKWELL_DEVICE Checker(const Batch& batch, Index index) : batch_(batch), index_(index) {}

  /// The first flaw of a call is reported, unless the host has yet to read an earlier call's.
  SINKWELL_DEVICE bool require(bool holds, Flaw flaw, Index value) const {
    if (holds) return true;
    const Report report = Report::of(flaw, index_, value);
    volatile std::uint64_t* to_host = batch_.report;
    if (swap_if_zero(batch_.refused, report.word) == 0 && *to_host == 0) *to_host = report.word;
    return false;
  }

  SINKWELL_DEVICE bool within(Index value, Index least, Index most, Flaw flaw) const {
    return require(least <= value && value <= most, flaw, value);
  }

  /// The sequence's rows among `total`: between two offsets, or else an equal share.
  SINKWELL_DEVICE bool rows(const Integers<1>& offsets, Index total, Flaw flaw, Range& own) const {
    if (offsets.data == nullptr) {
      const Index each = total / batch_.problem.batch;
      own = {index_ * each, (index_ + 1) * each};
      return true;
    }
    own = {at(offsets, index_), at(offsets, index_ + 1)};
    return within(own.begin, 0, total, flaw) && within(own.end, own.begin, total, flaw);
  }

  /// The sequence's number, from 0 to `most`. If none is given, `value` stays as it is.
  SINKWELL_DEVICE bool read(const Integers<1>& numbers, Index most, Flaw flaw, Index& value) const {
    if (numbers.data == nullptr) return true;
    value = at(numbers, index_);
    return within(value, 0, most, flaw);
  }

  /// False if it has been claimed before. The table fills up only in a call that is refused.
  SINKWELL_DEVICE bool claim(Index name) const {
    const std::uint64_t key = static_cast<std::uint64_t>(name) * 2 + 1;
    const volatile std::uint64_t* refused = batch_.refused;
    const auto start = static_cast<Index>(key * 0x9e3779b97f4a7c15U >> 32U);
    for (Index i = 0; i < batch_.claim_count && *refused == 0; ++i) {
      const std::uint64_t found =
          swap_if_zero(&batch_.claims[(start + i) & (batch_.claim_count - 1)], key);
      if (found == 0 || found == key) return found == 0;
    }
    return true;
  }

 private:
  const Batch& batch_;
  Index index_;
};

/// The page, or the row of a dense cache, that takes a sequence's first token. -1 if there is none.
SINKWELL_DEVICE Index first_page(const Batch& batch, Index sequence) {
  const Integers<1>& rows = batch.lengths.cache_batch_idx;
  const Integers<2>& table = batch.problem.table;
  const Index row = rows.data == nullptr ? sequence : at(rows, sequence);
  if (!batch.paged) return row;
  return row >= 0 && row < table.shape[0] && table.shape[1] > 0 ? at(table, row) : -1;
}

/// Whether the block's sequence only fills the batch, and so stores nothing and sees nothing.
SINKWELL_DEVICE bool is_padding(const Batch& batch, const Span& span) {
  const Lengths& given = batch.lengths;
  if (span.queries == 0 && span.added == 0) return true;
  if (given.cache_seqlens.data == nullptr) return false;
  const Index own = block_index().x;
  if (const Index length = at(given.cache_seqlens, own); length != 0) {
    return length < 0 && length >= -std::max<Index>(span.added, 1);
  }
  if (span.added == 0) return true;
  // Of the empty sequences that append to one place, only the first does.
  const Integers<1>& offsets = given.cu_seqlens_k_new;
  bool taken = false;
  for (Index i = thread_index(); i < own && !taken; i += kCheckThreads) {
    taken = at(given.cache_seqlens, i) == 0 &&
            (offsets.data == nullptr || at(offsets, i) < at(offsets, i + 1)) &&
            first_page(batch, i) == first_page(batch, own);
  }
  return any_in_block(taken);
}

/// Where the sequence's keys lie, and how many it has before the append, left padding included.
SINKWELL_DEVICE bool place_keys(const Batch& batch, const Checker& check, Span& span,
                                Index& length) {
  const Problem& problem = batch.problem;
  const Lengths& given = batch.lengths;
  const bool has_offsets = given.cu_seqlens_k.data != nullptr;
  Range room{0, problem.page_size * (batch.paged ? problem.table.shape[1] : 1)};
  if (has_offsets && !batch.paged) {
    span.row = 0;
    if (!check.rows(given.cu_seqlens_k, room.end, Flaw::cu_seqlens_k, room)) return false;
  } else if (const Index rows = batch.paged ? problem.table.shape[0] : batch.pages;
             !check.read(given.cache_batch_idx, rows - 1, Flaw::cache_batch_idx, span.row)) {
    return false;
  }
  length = room.size();
  if (has_offsets && batch.paged && given.cache_seqlens.data == nullptr) {
    Range keys;
    if (!check.rows(given.cu_seqlens_k, kMaxLength, Flaw::cu_seqlens_k, keys)) return false;
    length = keys.size();
  }
  Index padding = 0;
  if (!check.read(given.cache_seqlens, room.size(), Flaw::cache_seqlens, length) ||
      !check.within(length + span.added, 0, room.size(), Flaw::no_room) ||
      !check.read(given.cache_leftpad, length, Flaw::cache_leftpad, padding)) {
    return false;
  }
  span.shift = room.begin + padding;
  span.keys = length + span.added - padding;
  return true;
}

SINKWELL_DEVICE bool make_span(const Batch& batch, const Checker& check, Span& span) {
  const Problem& problem = batch.problem;
  const Lengths& given = batch.lengths;
  Range queries;
  Range added;
  if (!check.rows(given.cu_seqlens_q, problem.query.shape[0], Flaw::cu_seqlens_q, queries) ||
      !check.rows(given.cu_seqlens_k_new, problem.key.shape[0], Flaw::cu_seqlens_k_new, added)) {
    return false;
  }
  span.first_query = queries.begin;
  span.queries = queries.size();
  span.first_new = added.begin;
  span.added = added.size();
  if (!check.read(given.seqused_q, queries.size(), Flaw::seqused_q, span.queries)) return false;
  if (is_padding(batch, span)) {
    span.added = 0;
  } else if (!place_keys(batch, check, span, span.rotary_base) ||
             !check.read(given.rotary_seqlens, kMaxLength, Flaw::rotary_position,
                         span.rotary_base)) {
    return false;
  }
  if (problem.rotary.pairs == 0) return true;
  const Index turned = std::max(
      span.added, problem.rotary.queries_advance ? span.queries : std::min<Index>(span.queries, 1));
  return turned == 0 || check.within(span.rotary_base + turned - 1, 0,
                                     problem.rotary.cos.shape[0] - 1, Flaw::rotary_position);
}

/// A block for each sequence. Its threads all make the span, and then share its pages and tokens.
SINKWELL_KERNEL(kCheckThreads) static void check_batch_kernel(SINKWELL_PARAMETER(Batch) batch) {
  const Problem& problem = batch.problem;
  const Checker check(batch, block_index().x);
  Span span{.row = block_index().x};
  if (!make_span(batch, check, span)) return;
  if (thread_index() == 0) {
    batch.spans[block_index().x] = span;
    if (span.added > 0 && batch.lengths.cache_batch_idx.data != nullptr) {
      check.require(check.claim(-1 - span.row), Flaw::shared_row, span.row);
    }
  }
  if (!batch.paged || span.keys == 0) return;
  // Only pages that hold keys need be valid: hosts fill the rest of a row with anything.
  const Index last = (span.shift + span.keys - 1) / problem.page_size;
  for (Index i = span.shift / problem.page_size + thread_index(); i <= last; i += kCheckThreads) {
    check.within(at(problem.table, span.row, i), 0, batch.pages - 1, Flaw::page_table);
  }
  for (Index key = span.keys - span.added + thread_index(); key < span.keys; key += kCheckThreads) {
    const Place place = place_of(problem, span, key);
    if (!check.within(place.page, 0, batch.pages - 1, Flaw::page_table)) return;
    check.require(check.claim(place.page * problem.page_size + place.offset), Flaw::shared_slot,
                  place.page);
  }
}

/// A thread for each token of a store.
SINKWELL_KERNEL(kCheckThreads) static void check_slots_kernel(SINKWELL_PARAMETER(Batch) batch) {
  const Problem& problem = batch.problem;
  const Index token = Index{block_index().x} * kCheckThreads + thread_index();
  if (token >= problem.slots.shape[0]) return;
  const Checker check(batch, token);
  const Index slot = at(problem.slots, token);
  if (slot == -1 || !check.within(slot, 0, batch.pages * problem.page_size - 1, Flaw::slot) ||
      check.claim(slot)) {
    return;
  }
  const std::uint64_t own = static_cast<std::uint64_t>(slot) + 1;
  const std::uint64_t found = swap_if_zero(problem.padding_slot, own);
  check.require(found == 0 || found == own, Flaw::repeated_slot, slot);
}

}  // namespace sinkwell::cuda
