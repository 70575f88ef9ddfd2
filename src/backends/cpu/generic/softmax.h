#pragma once

#include "backends/cpu/generic/functions.h"

// Logits are in base 2 here: they carry a factor of log2(e).
namespace sinkwell::cpu::SINKWELL_ISA {

/// One row's logits for one tile.
using TileLogits = std::array<Floats, kPageTokens / kLanes>;

/// One row's softmax over some keys, with weights 2^(logit - reference), in `state_floats` of
/// memory that it does not own. Two of them merge into the softmax over both sets of keys.
class SoftmaxState {
 public:
  SoftmaxState(float* memory, Index floats) : values_(memory), channels_(floats - 3 * kStrip) {}

  /// The sum of weight x value for each channel.
  [[nodiscard]] float* values() const { return values_; }

  /// The softmax over no keys.
  void clear() const {
    for (Index i = 0; i < scaled_floats(); i += kLanes) store(values_ + i, Floats{});
    store(reference(), splat(std::numeric_limits<float>::lowest()));
  }

  /// The softmax over one logit whose value is zero.
  void clear_to_sink(float logit) const {
    clear();
    if (logit == -kInfinity) return;
    weight_sums()[0] = 1;
    store(reference(), splat(logit));
  }

  /// The reference lags the maximum by up to a factor of 2^8, so that rescaling is rare.
  [[nodiscard]] SINKWELL_INLINE bool has_room_for(Floats logits) const {
    constexpr float kSlack = 8;
    return !any_greater(logits, load(reference()) + kSlack);
  }

  SINKWELL_INLINE void make_room_for(Floats logits) const {
    const Floats before = load(reference());
    const Floats base = across_lanes<Greater>(max(logits, before));
    const Floats factor = exp2(before - base);
    for (Index i = 0; i < scaled_floats(); i += kLanes)
      store(values_ + i, load(values_ + i) * factor);
    store(reference(), base);
  }

  /// Takes in a tile's logits, for which it has room, and puts in `row` the weights for the product
  /// with its values. Quantised values have `scales`, which go into the weights.
  template <class Arithmetic>
  SINKWELL_INLINE void fold(const TileLogits& logits, float* row, const float* scales,
                            bool scales_are_finite, bool for_lse) const {
    const Floats base = load(reference());
    Floats sums = load(weight_sums());
    [[maybe_unused]] Floats unrounded = sums;
    TileLogits weights;
    SINKWELL_UNROLL
    for (std::size_t first = 0; first < logits.size(); first += 4) {
      std::array<Floats, 4> own;
      SINKWELL_UNROLL
      for (std::size_t i = 0; i < 4; ++i) own[i] = logits[first + i] - base;
      exp2_each<Arithmetic::kPrecision>(own);
      SINKWELL_UNROLL
      for (std::size_t i = 0; i < 4; i += 2) {
        const Floats low = weights[first + i] = own[i];
        const Floats high = weights[first + i + 1] = own[i + 1];
        const Index at = static_cast<Index>(first + i) * kLanes;
        if constexpr (is_quantised(Arithmetic::kStorage)) {
          const Floats low_scaled = low * load(scales + at);
          const Floats high_scaled = high * load(scales + at + kLanes);
          if (scales_are_finite) [[likely]] {
            store(row + at, low_scaled);
            store(row + at + kLanes, high_scaled);
          } else {  // as that of a hidden slot need not be
            store(row + at, low == 0 ? Floats{} : low_scaled);
            store(row + at + kLanes, high == 0 ? Floats{} : high_scaled);
          }
          sums += low + high;
        } else {
          sums = Arithmetic::put_weights(row, at, low, high, sums);
        }
      }
    }
    store(weight_sums(), sums);
    if constexpr (requires { Arithmetic::kRoundsWeights; }) {
      if (!for_lse) return;
      SINKWELL_UNROLL
      for (std::size_t i = 0; i < weights.size(); i += 2) unrounded += weights[i] + weights[i + 1];
      store(rounded_off(), load(rounded_off()) + (unrounded - sums));
    }
  }

  void merge(const SoftmaxState& later) const {
    const Floats base = max(load(reference()), load(later.reference()));
    const Floats own = exp2(load(reference()) - base);
    const Floats other = exp2(load(later.reference()) - base);
    for (Index i = 0; i < scaled_floats(); i += kLanes) {
      store(values_ + i, madd(load(later.values_ + i), other, load(values_ + i) * own));
    }
    store(reference(), base);
  }

  /// Turns `values` into the output, times `scale`. Every NaN comes out with the same bits, because
  /// which of two NaNs an instruction passes on depends on the registers that the compiler picked.
  /// Every zero comes out positive, because a hidden value times its zero weight may have turned
  /// the sign.
  void normalise(float scale) const {
    const float total = total_of(weight_sums());
    const Floats divisor = splat(total == 0 ? 1 : total);
    for (Index i = 0; i < channels_; i += kLanes) {
      const Floats out = load(values_ + i) / divisor * scale + 0.0F;
      store(values_ + i, out <= kInfinity ? out : splat(kNotANumber));
    }
  }

  [[nodiscard]] float log_sum_exp() const {
    const double total = double{total_of(weight_sums())} + total_of(rounded_off());
    const double lse = *reference() * std::numbers::ln2 + std::log(total);
    return std::isnan(lse) ? kNotANumber : static_cast<float>(lse);
  }

 private:
  /// One vector of partial sums, right after the values so that one loop rescales both.
  [[nodiscard]] float* weight_sums() const { return values_ + channels_; }
  /// Another: what rounding took off the weights. The output is divided by the sum of the weights
  /// that it was made with, but the lse is that of the logits.
  [[nodiscard]] float* rounded_off() const { return weight_sums() + kLanes; }
  [[nodiscard]] Index scaled_floats() const { return channels_ + Index{2} * kLanes; }
  /// One vector, equal in every lane.
  [[nodiscard]] float* reference() const { return values_ + channels_ + 2 * kStrip; }

  static float total_of(const float* sums) { return sum_of_lanes(load(sums)); }

  float* values_;
  Index channels_;
};

/// The states of a block's rows.
class SoftmaxStates {
 public:
  SoftmaxStates(const Problem& problem, float* memory)
      : memory_(memory), stride_(state_floats(problem)) {}

  /// Those from `row` on.
  [[nodiscard]] SoftmaxStates from(Index row) const {
    SoftmaxStates later = *this;
    later.memory_ += row * stride_;
    return later;
  }

  SoftmaxState operator[](Index row) const { return {memory_ + row * stride_, stride_}; }

 private:
  float* memory_;
  Index stride_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
