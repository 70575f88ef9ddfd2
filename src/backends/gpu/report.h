#pragma once

#include <algorithm>
#include <cstdint>

#include "core/lengths.h"

// How a device tells the host that it has refused a call, long after the call has returned.
namespace sinkwell::gpu {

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

}  // namespace sinkwell::gpu
