#pragma once

#include "kernels/cpu/generic/softmax.h"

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

/// Some slots of a tile, as bits.
using SlotSet = std::uint64_t;

constexpr SlotSet slot_set(Range slots) {
  return slots.empty() ? 0 : ~SlotSet{0} >> (kPageTokens - slots.size()) << slots.begin;
}

/// What turns one row's dot products with one tile into logits.
struct RowInTile {
  Scaling scaling = {};
  /// In base 2; 0 without ALiBi.
  float slope = 0;
  /// From the row's query back to the tile's first slot.
  Index distance = 0;
  /// The slots that the row sees, but for `holes`.
  Range slots = {};
  /// Under a caller's mask: what it adds to each logit, and the slots among `slots` that it hides.
  const float* biases = nullptr;
  SlotSet holes = 0;
};

/// Scale, softcap, ALiBi, and last the masks, which replace whatever a hidden slot produced.
SINKWELL_INLINE TileLogits make_logits(const float* scores, const float* key_scales,
                                       const RowInTile& row) {
  const Scaling scaling = row.scaling;
  constexpr Index kVectors = kPageTokens / kLanes;
  TileLogits logits;
  SINKWELL_UNROLL
  for (Index i = 0; i < kVectors; ++i) logits[i] = load(scores + i * kLanes);
  if (key_scales != nullptr) {
    SINKWELL_UNROLL
    for (Index i = 0; i < kVectors; ++i) logits[i] *= load(key_scales + i * kLanes);
  }
  SINKWELL_UNROLL
  for (Index i = 0; i < kVectors; ++i) logits[i] *= scaling.factor;
  if (scaling.cap > 0) {
    SINKWELL_UNROLL
    for (Index i = 0; i < kVectors; ++i) logits[i] = tanh(logits[i]) * scaling.cap;
  }
  if (row.slope != 0) {
    SINKWELL_UNROLL
    for (Index i = 0; i < kVectors; ++i) {
      const Floats behind = count_from(static_cast<float>(i * kLanes - row.distance));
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

/// One for each slot of a tile. Null for what is not quantised.
struct TileScales {
  const float* keys;
  const float* values;
};

/// Turns consecutive rows of scores into weights, in place, and updates their states.
template <class Arithmetic>
void fold_rows(const RowInTile* in_tile, Range rows, TileScales scales, float* scores,
               SoftmaxStates states) {
  for (Index row = rows.begin; row < rows.end; ++row) {
    float* own = scores + row * kRowFloats;
    states[row].fold<Arithmetic>(make_logits(own, scales.keys, in_tile[row]), scales.values, own);
  }
  // In a loop of its own, so that one row's wait for its largest weight overlaps the next one's.
  if constexpr (is_quantised(Arithmetic::kStorage)) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      Arithmetic::pack(scores + row * kRowFloats, kPageTokens);
    }
  }
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
