#pragma once

#include <numbers>

#include "backends/gpu/device/places.h"

// Merging segments and writing the result, which give the same bits in either kernel that does
// them. Logits are in base 2: they carry a factor of log2(e).
namespace sinkwell::gpu {

inline constexpr float kLog2E = std::numbers::log2e_v<float>;
inline constexpr float kNoReference = std::numeric_limits<float>::lowest();

/// What takes two states' sums to one reference.
struct Blend {
  float own;
  float later;

  SINKWELL_DEVICE float operator()(float own_sum, float later_sum) const {
    return fmaf(later_sum, later, own_sum * own);
  }
};

/// One row's softmax over some keys, apart from its values. A weight is 2^(logit - reference).
struct alignas(8) Weights {
  float sum;
  float reference;

  /// Merging in the softmax over no keys changes nothing.
  SINKWELL_DEVICE Blend merge(Weights later) {
    const float base = fmaxf(reference, later.reference);
    const Blend blend{power_of_two(reference - base), power_of_two(later.reference - base)};
    sum = blend(sum, later.sum);
    reference = base;
    return blend;
  }
};

struct alignas(8) FloatPair {
  float low;
  float high;
};

/// The softmax over the head's sink logit, whose value is zero, or over nothing.
SINKWELL_DEVICE Weights first_weights(const Problem& problem, int head) {
  if (problem.sinks == nullptr || problem.sinks[head] == -kInfinity) return {0, kNoReference};
  return {1, problem.sinks[head] * kLog2E};
}

/// One of a row's states: pairs of channels, and then its `Weights`.
struct State {
  SINKWELL_DEVICE State(const Problem& problem, Index row_index, int state)
      : pairs(reinterpret_cast<FloatPair*>(
            problem.states + (row_index * problem.most_states + state) * problem.state_floats())),
        weights(reinterpret_cast<Weights*>(pairs + problem.state_floats() / 2 - 1)) {}

  FloatPair* pairs;
  Weights* weights;
};

/// Writes one row's result.
class RowWriter {
 public:
  SINKWELL_DEVICE RowWriter(const Problem& problem, const RowBlock& block, int row, Weights weights)
      : out_(problem.out),
        first_(head_of(out_, block.span.first_query + block.token_of(problem, row),
                       block.head_of(problem, row))),
        divisor_(weights.sum == 0 ? 1 : weights.sum),
        scale_(factor_at(problem.v_descale, block.sequence, block.kv_head)),
        in_words_(value_bytes(out_.dtype) == 2 && out_.strides[2] == 1 && out_.shape[2] % 2 == 0 &&
                  (reinterpret_cast<Index>(out_.data) + 2 * first_) % 4 == 0) {}

  /// Every zero comes out positive, because a hidden value times its zero weight may have turned
  /// the sign. An infinity comes out as NaN, as it must from a tile that other rows see only in
  /// part, where it is replaced before the product and then noted apart.
  static SINKWELL_DEVICE float tidied(float value) {
    return is_finite(value) ? value + 0.0F : kNotANumber;
  }

  [[nodiscard]] SINKWELL_DEVICE FloatPair normalised(FloatPair sums) const {
    return {divided(sums.low) * scale_, divided(sums.high) * scale_};
  }

  /// `channel` is even, and one of the result's.
  SINKWELL_DEVICE void write(int channel, FloatPair values) const {
    const float low = tidied(values.low);
    const float high = tidied(values.high);
    if (in_words_) {
      void* word = static_cast<std::uint16_t*>(out_.data) + first_ + channel;
      *static_cast<std::uint32_t*>(word) = pack_as(out_.dtype, low, high);
      return;
    }
    store_as(out_.dtype, out_.data, first_ + channel * out_.strides[2], low);
    if (channel + 1 < out_.shape[2]) {
      store_as(out_.dtype, out_.data, first_ + (channel + 1) * out_.strides[2], high);
    }
  }

 private:
  /// Markstein's step makes a product with the inverse as exact as a division, in far less time.
  [[nodiscard]] SINKWELL_DEVICE float divided(float sum) const {
    const float guess = sum * inverse_;
    return fmaf(fmaf(-guess, divisor_, sum), inverse_, guess);
  }

  const Tensor& out_;
  Index first_;
  float divisor_;
  float inverse_ = 1 / divisor_;
  float scale_;
  bool in_words_;
};

SINKWELL_DEVICE void write_lse(const Problem& problem, Index row_index, Weights weights) {
  if (problem.lse == nullptr) return;
  const float lse = fmaf(weights.reference, std::numbers::ln2_v<float>, logf(weights.sum));
  problem.lse[row_index] = lse == lse ? lse : kNotANumber;
}

}  // namespace sinkwell::gpu
