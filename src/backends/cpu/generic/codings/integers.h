#pragma once

#include "backends/cpu/generic/coding.h"
#include "backends/cpu/generic/integer_arithmetic.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// The nearest of the integers from -half to half - 1, plus kRounder.
SINKWELL_INLINE Floats round_within(Floats x, float half) {
  return -max(-max(x, splat(-half)), splat(1 - half)) + kRounder;
}

/// With few levels it often pays to clip the largest element for finer steps. Returns the share of
/// the full range, to which `factor` leads, that leaves the least error.
inline float least_error_share(const float* row, Index count, float factor, float half) {
  constexpr std::array kShares{1.0F, 0.9F, 0.8F};
  std::array<Floats, kShares.size()> errors{};
  for (Index i = 0; i < count; i += kLanes) {
    const Floats x = load(row + i) * factor;
    SINKWELL_UNROLL
    for (std::size_t k = 0; k < kShares.size(); ++k) {
      const Floats code = round_within(x * (1 / kShares[k]), half) - kRounder;
      const Floats error = madd(code, splat(-kShares[k]), x);
      errors[k] = madd(error, error, errors[k]);
    }
  }
  std::size_t best = 0;
  for (std::size_t k = 1; k < kShares.size(); ++k) {
    if (sum_of_lanes(errors[k]) < sum_of_lanes(errors[best])) best = k;
  }
  return kShares[best];
}

/// Integers from -kUnit to kUnit - 1, stored with an offset of kUnit.
template <Storage S>
  requires(kCodec<S>.integer)
struct Coding<S> {
  template <class Dots>
  using Arithmetic = Integers<S, std::conditional_t<kCodec<S>.bits == 8, typename Dots::ForBytes,
                                                    typename Dots::ForNibbles>>;

  static constexpr float kUnit = 1U << (kCodec<S>.bits - 1);

  /// They take in whatever is within half a step of them.
  static SINKWELL_INLINE float scale_for(float longer, float shorter) {
    return std::max(longer * (kUnit / (kUnit + 0.5F)), shorter * (kUnit / (kUnit - 0.5F)));
  }

  static SINKWELL_INLINE float best_share(const float* row, Index count, float factor) {
    return least_error_share(row, count, factor, kUnit);
  }

  static SINKWELL_INLINE Floats rounded(Floats x) { return round_within(x, kUnit) - kRounder; }

  static SINKWELL_INLINE Words encode(Floats x) {
    return as<Words>(round_within(x, kUnit) + kUnit) & mask_of_row(S, 0);
  }

  static SINKWELL_INLINE Floats decode(Words codes) {
    return __builtin_convertvector(as<Ints>(codes), Floats) * (1 / kUnit) - 1;
  }
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
