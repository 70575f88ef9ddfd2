#pragma once

#include <cstdint>

#include "backends/cuda/problem.h"

// What the device checks of a call on a caller's own pages, and how it says what it found.
namespace sinkwell::cuda {

enum class Flaw : std::uint8_t {
  none,
  cu_seqlens_q,
  cu_seqlens_k,
  cu_seqlens_k_new,
  seqused_q,
  cache_batch_idx,
  cache_seqlens,
  no_room,
  cache_leftpad,
  page_table,
  rotary_position,
  shared_row,
  shared_slot,
  slot,
  repeated_slot,
};

/// A flaw, the sequence or token that has it, and the number that is wrong. It is one word, so that
/// the host never reads half of one. Numbers that do not fit saturate.
struct Report {
  static constexpr Index kLastIndex = (1 << 24) - 1;
  static constexpr Index kLargestValue = (Index{1} << 31) - 1;

  std::uint64_t word = 0;

  static constexpr Report of(Flaw flaw, Index index, Index value) {
    const auto low = static_cast<std::uint32_t>(std::clamp(value, -kLargestValue, +kLargestValue));
    return {static_cast<std::uint64_t>(flaw) << 56U |
            static_cast<std::uint64_t>(std::min(index, +kLastIndex)) << 32U | low};
  }
  [[nodiscard]] constexpr Flaw flaw() const { return static_cast<Flaw>(word >> 56U); }
  [[nodiscard]] constexpr Index index() const {
    return static_cast<Index>(word >> 32U) & kLastIndex;
  }
  [[nodiscard]] constexpr Index value() const { return static_cast<std::int32_t>(word); }
};

/// The index tensors of `AttentionArgs`. Those that are not given have no data.
struct Lengths {
  Integers<1> cu_seqlens_q = {};
  Integers<1> cu_seqlens_k = {};
  Integers<1> cu_seqlens_k_new = {};
  Integers<1> seqused_q = {};
  Integers<1> cache_seqlens = {};
  Integers<1> cache_batch_idx = {};
  Integers<1> cache_leftpad = {};
  Integers<1> rotary_seqlens = {};
};

/// A call whose lengths are yet to be checked.
struct Batch {
  Problem problem;
  Lengths lengths = {};
  Index pages = 0;
  /// Whether there is a page table, which may be empty.
  bool paged = false;

  /// Where the checks write. `refused` and `claims` start as zeros, and `report` is host memory.
  Span* spans = nullptr;
  std::uint64_t* refused = nullptr;
  /// A hash table, of a power of two, that finds two writers of one slot or row.
  std::uint64_t* claims = nullptr;
  Index claim_count = 0;
  std::uint64_t* report = nullptr;
};

}  // namespace sinkwell::cuda
