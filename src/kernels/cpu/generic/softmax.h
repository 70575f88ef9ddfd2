#pragma once

#include "kernels/cpu/generic/functions.h"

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

  /// Comes before `fold`. The reference lags the maximum by up to a factor of 2^8, so that
  /// rescaling is rare.
  SINKWELL_INLINE void make_room_for(const TileLogits& logits) const {
    constexpr float kSlack = 8;
    Floats largest = logits[0];
    SINKWELL_UNROLL
    for (std::size_t i = 1; i < logits.size(); ++i) largest = max(logits[i], largest);
    if (any_greater(largest, load(reference()) + kSlack)) raise_reference(largest);
  }

  /// Takes in a tile's logits, and replaces them with the weights for the product with its values.
  /// Quantised values have `scales`, which go into the weights.
  template <class Arithmetic>
  SINKWELL_INLINE void fold(float* row, const float* scales) const {
    constexpr bool kQuantised = is_quantised(Arithmetic::kStorage);
    const Floats base = load(reference());
    Floats sums = load(weight_sums());
    [[maybe_unused]] Floats unrounded = sums;
    SINKWELL_UNROLL
    for (Index first = 0; first < kPageTokens; first += Index{4} * kLanes) {
      std::array<Floats, 4> weights;
      SINKWELL_UNROLL
      for (Index i = 0; i < 4; ++i) weights[i] = load(row + first + i * kLanes) - base;
      exp2_each<kQuantised ? Precision::rough : Precision::full>(weights);
      SINKWELL_UNROLL
      for (Index i = 0; i < 4; i += 2) {
        const Floats low = weights[i];
        const Floats high = weights[i + 1];
        const Index at = first + i * kLanes;
        if constexpr (kQuantised) {
          // The scale of a hidden slot may be anything.
          store(row + at, low == 0 ? Floats{} : low * load(scales + at));
          store(row + at + kLanes, high == 0 ? Floats{} : high * load(scales + at + kLanes));
          sums += low + high;
        } else {
          sums = Arithmetic::put_weights(row, at, low, high, sums);
          unrounded += low + high;
        }
      }
    }
    store(weight_sums(), sums);
    if constexpr (requires { Arithmetic::kRoundsWeights; }) {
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

  static float total_of(const float* sums) {
    float total = 0;
    for (int lane = 0; lane < kLanes; ++lane) total += sums[lane];
    return total;
  }

  SINKWELL_INLINE void raise_reference(Floats largest) const {
    float base = *reference();
    for (int lane = 0; lane < kLanes; ++lane) base = largest[lane] > base ? largest[lane] : base;
    const Floats factor = exp2(load(reference()) - base);
    for (Index i = 0; i < scaled_floats(); i += kLanes)
      store(values_ + i, load(values_ + i) * factor);
    store(reference(), splat(base));
  }

  float* values_;
  Index channels_;
};

/// The states of a block's rows.
class SoftmaxStates {
 public:
  SoftmaxStates(const Problem& problem, float* memory)
      : memory_(memory), stride_(state_floats(problem)) {}

  [[nodiscard]] Index stride() const { return stride_; }
  SoftmaxState operator[](Index row) const { return {memory_ + row * stride_, stride_}; }

 private:
  float* memory_;
  Index stride_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
