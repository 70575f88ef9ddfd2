#pragma once

#include "backends/cpu/generic/coding.h"
#include "backends/cpu/generic/elements.h"
#include "backends/cpu/generic/shaping.h"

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

/// For a type that clips. Encodes the row times `factor`, and returns the share of the full scale
/// that its codes are to have.
template <Storage S>
float encode_with_care(float* row, Index count, float factor, const KeyShape* key) {
  const float share = Coding<S>::best_share(row, count, factor);
  for (Index i = 0; i < count; i += kLanes) store(row + i, load(row + i) * (factor / share));
  RowBuffer wanted;
  shape_errors<Coding<S>>(key, count, row, wanted.data());
  Floats given{};
  Floats kept{};
  for (Index i = 0; i < count; i += kLanes) {
    given = madd(load(&wanted[i]), load(&wanted[i]), given);
    kept = madd(load(&wanted[i]), Coding<S>::rounded(load(row + i)), kept);
    store(row + i, Coding<S>::encode(load(row + i)));
  }
  const float fit = sum_of_lanes(given) / sum_of_lanes(kept);
  return share * (__builtin_fabsf(fit - 1) <= kMostFit ? fit : 1);
}

/// Turns `count` floats, in place, into words with one code each, and returns their scale. `key` is
/// null for a value.
template <Storage S>
float quantise(float* row, Index count, const KeyShape* key) {
  Largest positive;
  Largest negative;
  for (Index i = 0; i < count; i += kLanes) {
    const Floats x = load(row + i);
    positive.take(x < 0 ? Floats{} : abs(x));
    negative.take(x < 0 ? -x : Floats{});
  }
  // Integers reach further below zero than above. The scale's sign turns the token's longer side to
  // theirs. Otherwise errors would lean one way, and not average out over a long context.
  float longer = negative.value();
  float shorter = positive.value();
  const float sign = shorter <= longer ? 1 : -1;
  if (sign < 0) std::swap(longer, shorter);
  const float full =
      std::max(Coding<S>::scale_for(longer, shorter), key == nullptr ? 0 : key->least_scale);
  const float factor = sign * factor_to(Coding<S>::kUnit, full, row, count);
  float share = 1;
  if constexpr (kCodec<S>.clips) {
    share = encode_with_care<S>(row, count, factor, key);
  } else {
    for (Index i = 0; i < count; i += kLanes)
      store(row + i, Coding<S>::encode(load(row + i) * factor));
  }
  return full < kInfinity ? sign * full * share : kNotANumber;
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
