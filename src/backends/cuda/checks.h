#pragma once

#include <cstdint>

#include "backends/cuda/problem.h"

// What the device checks of a call on a caller's own pages, and how it says what it found.
namespace sinkwell::cuda {

/// A finding in one word, so that the host never reads half of one. Numbers that do not fit
/// saturate.
struct Report {
  static constexpr Index kLastIndex = (1 << 24) - 1;
  static constexpr Index kLargestValue = (Index{1} << 31) - 1;

  std::uint64_t word = 0;

  static constexpr Report of(Finding finding) {
    const auto [flaw, index, value] = finding;
    const auto low = static_cast<std::uint32_t>(std::clamp(value, -kLargestValue, +kLargestValue));
    return {static_cast<std::uint64_t>(flaw) << 56U |
            static_cast<std::uint64_t>(std::min(index, +kLastIndex)) << 32U | low};
  }
  [[nodiscard]] constexpr Finding finding() const {
    return {static_cast<Flaw>(word >> 56U), static_cast<Index>(word >> 32U) & kLastIndex,
            static_cast<std::int32_t>(word)};
  }
};

/// A call whose lengths or slots are yet to be checked.
struct Checks {
  Problem problem;
  Lengths lengths = {};

  /// Where the checks write. `refused` and `claims` start as zeros, and `report` is host memory.
  Span* spans = nullptr;
  std::uint64_t* refused = nullptr;
  /// A hash table, of a power of two, that finds two writers of one slot or row.
  std::uint64_t* claims = nullptr;
  Index claim_count = 0;
  std::uint64_t* report = nullptr;
};

}  // namespace sinkwell::cuda
