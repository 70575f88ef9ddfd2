#pragma once

#include <numbers>

#include "backends/cuda/device/places.h"

// Merging segments and writing the result, which give the same bits in either kernel that does
// them. Logits are in base 2: they carry a factor of log2(e).
namespace sinkwell::cuda {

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

/// The state of a row's `segment`, as pairs of channels and then its `Weights`.
SINKWELL_DEVICE FloatPair* state_of(const Problem& problem, Index row_index, Index segment) {
  return reinterpret_cast<FloatPair*>(
      problem.states + (row_index * problem.most_segments + segment) * state_floats(problem.dim));
}

/// Writes one row's result.
class RowWriter {
 public:
  SINKWELL_DEVICE RowWriter(const Problem& problem, const RowBlock& block, int row, Weights weights)
      : out_(problem.out),
        first_(head_of(out_, block.span.first_query + block.token_of(problem, row),
                       block.head_of(problem, row))),
        divisor_(weights.sum == 0 ? 1 : weights.sum),
        scale_(factor_at(problem.v_descale, block.sequence, block.kv_head)),
        in_words_(value_bytes(out_.dtype) == 2 && out_.strides[2] == 1 &&
                  (reinterpret_cast<Index>(out_.data) + 2 * first_) % 4 == 0) {}

  /// `channel` is even.
  SINKWELL_DEVICE void write(int channel, FloatPair sums) const {
    const float low = normalised(sums.low);
    const float high = normalised(sums.high);
    if (in_words_) {
      void* word = static_cast<std::uint16_t*>(out_.data) + first_ + channel;
      *static_cast<std::uint32_t*>(word) = pack_as(out_.dtype, low, high);
    } else {
      store_as(out_.dtype, out_.data, first_ + channel * out_.strides[2], low);
      store_as(out_.dtype, out_.data, first_ + (channel + 1) * out_.strides[2], high);
    }
  }

 private:
  /// Every zero comes out positive, because a hidden value times its zero weight may have turned
  /// the sign. An infinity comes out as NaN, as it must from a tile that other rows see only in
  /// part (see `Softmax::poison`).
  [[nodiscard]] SINKWELL_DEVICE float normalised(float sum) const {
    const float value = sum / divisor_ * scale_ + 0.0F;
    return is_finite(value) ? value : kNotANumber;
  }

  const Tensor& out_;
  Index first_;
  float divisor_;
  float scale_;
  bool in_words_;
};

SINKWELL_DEVICE void write_lse(const Problem& problem, Index row_index, Weights weights) {
  if (problem.lse == nullptr) return;
  const float lse = fmaf(weights.reference, std::numbers::ln2_v<float>, logf(weights.sum));
  problem.lse[row_index] = lse == lse ? lse : kNotANumber;
}

}  // namespace sinkwell::cuda
