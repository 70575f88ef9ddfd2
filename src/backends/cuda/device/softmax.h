#pragma once

#include "backends/cuda/device/fragments.h"

namespace sinkwell::gpu {

/// The softmax of a warp's rows over one segment, in registers, for `Width` channels of the values.
/// A row's arithmetic never depends on the other rows, and a hidden key changes no bit of it. For
/// each tile come `weigh`, `rescale`, `count` or `round`, and the product with the values.
template <int Width>
class Softmax {
 public:
  /// Rows that are only padding get no weight from any key.
  SINKWELL_DEVICE explicit Softmax(const WarpNotes& notes)
      : references_{notes.of(0).token < 0 ? kInfinity : kNoReference,
                    notes.of(1).token < 0 ? kInfinity : kNoReference} {}

  /// What the sums so far must be multiplied by. It is exactly 1 for a row that needs nothing.
  struct Factors {
    float of[2];
    bool needed;
  };

  /// Takes logits to weights. A reference lags its row's maximum by up to a factor of 2^8, so that
  /// rescaling is rare.
  SINKWELL_DEVICE Factors weigh(Scores& logits) {
    constexpr float kSlack = 8;
    float largest[2] = {-kInfinity, -kInfinity};
    for_each(logits, [&](float x, int own, int) { largest[own] = fmaxf(largest[own], x); });
    Factors factors{
        {1, 1},
        any_in_warp(largest[0] > references_[0] + kSlack || largest[1] > references_[1] + kSlack)};
    if (factors.needed) {
      SINKWELL_UNROLL
      for (int own = 0; own < 2; ++own) {
        float most = fmaxf(largest[own], across_lanes(largest[own], 1));
        most = fmaxf(most, across_lanes(most, 2));
        if (most > references_[own] + kSlack) {
          factors.of[own] = power_of_two(references_[own] - most);
          references_[own] = most;
        }
      }
    }
    for_each(logits, [&](float& x, int own, int) { x = power_of_two(x - references_[own]); });
    return factors;
  }

  SINKWELL_DEVICE void rescale(const Factors& factors) {
    if (!factors.needed) return;
    SINKWELL_UNROLL
    for (int i = 0; i < Width / 2; ++i) sums[i / 4][i % 4] *= factors.of[i % 4 / 2];
    totals_[0] *= factors.of[0];
    totals_[1] *= factors.of[1];
  }

  /// Adds the weights to the denominator as they are.
  SINKWELL_DEVICE void count(Scores& weights) {
    for_each(weights, [&](float x, int own, int) { totals_[own] += x; });
  }

  /// If `Counts`, it adds them to the denominator as they are rounded, so that they still sum to 1.
  template <DType Half, bool Counts = true>
  SINKWELL_DEVICE void round(const Scores& weights, Rounded& rounded) {
    SINKWELL_UNROLL
    for (int i = 0; i < kTileKeys / 4; ++i) {
      const float (&four)[4] = weights[i / 2];
      const std::uint32_t pair = pack<Half>(four[i % 2 * 2], four[i % 2 * 2 + 1]);
      rounded[i / 4][i % 4] = pair;
      if constexpr (Counts) totals_[i % 2] += widen<Half>(pair) + widen<Half>(pair >> 16U);
    }
  }

  /// All the lanes call it together.
  [[nodiscard]] SINKWELL_DEVICE Weights weights(int own) const {
    const float half = totals_[own] + across_lanes(totals_[own], 1);
    return {half + across_lanes(half, 2), references_[own]};
  }

  /// The weighted values.
  float sums[Width / 8][4] = {};

 private:
  float references_[2];
  /// The lane's share of each denominator.
  float totals_[2] = {};
};

}  // namespace sinkwell::gpu
