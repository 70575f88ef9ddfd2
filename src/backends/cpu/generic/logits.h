#pragma once

#include "backends/cpu/generic/softmax.h"

namespace sinkwell::cpu::SINKWELL_ISA {

inline float to_base_2(double natural) { return static_cast<float>(natural * std::numbers::log2e); }

/// A scale and a softcap, ready for base-2 logits.
struct Scaling {
  Scaling() = default;
  Scaling(double scale, double softcap)
      : factor(softcap > 0 ? static_cast<float>(scale / softcap) : to_base_2(scale)),
        cap(to_base_2(softcap)) {}

  float factor;
  float cap;
};

/// What turns one row's dot products with one tile into logits.
struct RowInTile {
  Scaling scaling;
  /// In base 2; 0 without ALiBi.
  float slope;
  /// Where the query stands, as seen from the tile.
  Index position;
  /// The slots that the row sees, but for `holes`.
  Range slots;
  /// Under a caller's mask: what it adds to each logit, and the slots among `slots` that it hides.
  const float* biases;
  SlotSet holes;
};

/// All that most rows need.
SINKWELL_INLINE TileLogits scaled(const float* scores, float factor, const float* key_scales) {
  TileLogits logits;
  SINKWELL_UNROLL
  for (Floats& logit : logits) logit = splat(factor);
  // The two factors meet first, since one may be huge where the other is tiny.
  if (key_scales != nullptr) {
    SINKWELL_UNROLL
    for (std::size_t i = 0; i < logits.size(); ++i) logits[i] *= load(key_scales + i * kLanes);
  }
  SINKWELL_UNROLL
  for (std::size_t i = 0; i < logits.size(); ++i) logits[i] *= load(scores + i * kLanes);
  return logits;
}

/// Scale, softcap, ALiBi, and last the masks, which replace whatever a hidden slot produced.
SINKWELL_INLINE TileLogits make_logits(const float* scores, const float* key_scales,
                                       Index first_key, const RowInTile& row) {
  const Scaling scaling = row.scaling;
  constexpr Index kVectors = kPageTokens / kLanes;
  TileLogits logits = scaled(scores, scaling.factor, key_scales);
  if (scaling.cap > 0) {
    SINKWELL_UNROLL
    for (Index i = 0; i < kVectors; ++i) logits[i] = tanh(logits[i]) * scaling.cap;
  }
  if (row.slope != 0) {
    SINKWELL_UNROLL
    for (Index i = 0; i < kVectors; ++i) {
      const Floats behind = count_from(static_cast<float>(first_key + i * kLanes - row.position));
      logits[i] = madd(abs(behind), splat(-row.slope), logits[i]);
    }
  }
  if (row.biases != nullptr) {
    SINKWELL_UNROLL
    for (Index i = 0; i < kVectors; ++i) {
      const Floats bias = load(row.biases + i * kLanes);
      logits[i] = bias == -kInfinity ? bias : logits[i] + bias;
    }
  }
  if (row.slots.size() < kPageTokens) {
    const auto begin = static_cast<float>(row.slots.begin);
    const auto end = static_cast<float>(row.slots.end);
    SINKWELL_UNROLL
    for (Index i = 0; i < kVectors; ++i) {
      const Floats slot = count_from(static_cast<float>(i * kLanes));
      logits[i] = slot >= begin ? logits[i] : splat(-kInfinity);
      logits[i] = slot < end ? logits[i] : splat(-kInfinity);
    }
  }
  return logits;
}

/// Turns rows of scores into logits, in place.
inline void put_logits(std::span<const RowInTile> rows, float* scores, const float* key_scales,
                       Index first_key) {
  for (const RowInTile& row : rows) {
    const TileLogits logits = make_logits(scores, key_scales, first_key, row);
    SINKWELL_UNROLL
    for (std::size_t i = 0; i < logits.size(); ++i) store(scores + i * kLanes, logits[i]);
    scores += kScoresStride;
  }
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
