#pragma once

#include "backends/cpu/generic/elements.h"

// Rows of floats to codes and a scale.
namespace sinkwell::cpu::SINKWELL_ISA {

/// Finds the largest of some sizes. As integers they keep their order, and a NaN is the largest.
class Largest {
 public:
  SINKWELL_INLINE void take(Floats sizes) { bits_ = Greater::of(bits_, as<Ints>(sizes)); }

  [[nodiscard]] SINKWELL_INLINE Ints in_each_lane() const { return bits_; }
  [[nodiscard]] SINKWELL_INLINE float value() const {
    return as<float>(+across_lanes<Greater>(bits_)[0]);
  }

 private:
  Ints bits_{};
};

/// No float could take a row that is smaller than the inverse of this to the range of the codes.
constexpr float kBoost = 0x1p64F;

/// The factor that takes `largest` to `limit`. A tiny row is enlarged first. If `largest` is 0 or
/// not finite the codes do not matter: the scale decides.
SINKWELL_INLINE float factor_to(float limit, float largest, float* row, Index count) {
  if (largest == 0) return 0;
  if (largest >= 1 / kBoost) return limit / largest;
  for (Index i = 0; i < count; i += kLanes) store(row + i, load(row + i) * kBoost);
  return limit / (largest * kBoost);
}

/// The nearest of the integers from -half to half - 1, plus kRounder.
SINKWELL_INLINE Floats round_within(Floats x, float half) {
  return -max(-max(x, splat(-half)), splat(1 - half)) + kRounder;
}

/// With few levels it often pays to clip the largest element for finer steps. Returns the share of
/// the full range, to which `factor` leads, that leaves the least error.
inline float best_share(const float* row, Index count, float factor, float half) {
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

/// Turns `count` floats, in place, into words with one code each, and returns their scale.
template <Storage S>
float quantise(float* row, Index count) {
  constexpr float kHalf = 1U << (element_bits(S) - 1);
  Largest positive;
  Largest negative;
  for (Index i = 0; i < count; i += kLanes) {
    const Floats x = load(row + i);
    positive.take(x < 0 ? Floats{} : abs(x));
    negative.take(x < 0 ? -x : Floats{});
  }
  // Integers run from -kHalf to kHalf - 1, and take in whatever is within half a step of those. The
  // scale's sign turns the token's longer side to theirs. Otherwise errors would lean one way, and
  // not average out over a long context.
  float longer = negative.value();
  float shorter = positive.value();
  const float sign = shorter <= longer ? 1 : -1;
  if (sign < 0) std::swap(longer, shorter);
  const float full = S == Storage::fp8 ? longer * (256 / kLargestE4m3)
                                       : std::max(longer * (kHalf / (kHalf + 0.5F)),
                                                  shorter * (kHalf / (kHalf - 0.5F)));
  const float factor = sign * factor_to(S == Storage::fp8 ? 256 : kHalf, full, row, count);
  const float share = S == Storage::int4 ? best_share(row, count, factor, kHalf) : 1;
  for (Index i = 0; i < count; i += kLanes) {
    const Floats x = load(row + i) * (factor / share);
    if constexpr (S == Storage::fp8) {
      const Words size = round_to_fp8<3>(max(abs(x), splat(0x1p-6F)), kLargestE4m3);
      store(row + i, size | (as<Words>(x) >> 24U & 0x80U));
    } else {
      store(row + i, as<Words>(round_within(x, kHalf) + kHalf) & mask_of_row(S, 0));
    }
  }
  return full < kInfinity ? sign * full * share : kNotANumber;
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
