#pragma once

#include "kernels/cpu/generic/lookahead.h"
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

/// Scale, softcap, ALiBi, and last the masks, which replace whatever a hidden slot produced.
SINKWELL_INLINE TileLogits make_logits(const float* scores, const float* key_scales,
                                       Index first_key, const RowInTile& row) {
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

/// One for each slot of a tile. Null for what is not quantised.
struct TileScales {
  const float* keys;
  const float* values;
};

/// Some rows' scores for one tile.
struct Fold {
  const RowInTile* in_tile;
  Range rows;
  /// The position of the tile's first slot.
  Index first_key;
  TileScales scales;
  float* scores;
  SoftmaxStates states;
};

constexpr Index kFetchesPerRow = 2;

/// Turns the scores into weights, in place, and updates the rows' states.
template <class Arithmetic>
void fold_rows(const Fold& given, Lookahead& lookahead) {
  const auto [in_tile, rows, first_key, scales, scores, states] = given;
  Lookahead own = lookahead;
  // Each stage has a loop of its own, so that one row's chain of latencies overlaps the next one's.
  for (Index row = rows.begin; row < rows.end; ++row) {
    float* first = scores + row * kRowFloats;
    own.fetch();
    const TileLogits logits = make_logits(first, scales.keys, first_key, in_tile[row]);
    states[row].make_room_for(logits);
    SINKWELL_UNROLL
    for (std::size_t i = 0; i < logits.size(); ++i) store(first + i * kLanes, logits[i]);
  }
  for (Index row = rows.begin; row < rows.end; ++row) {
    own.fetch();
    states[row].template fold<Arithmetic>(scores + row * kRowFloats, scales.values);
  }
  if constexpr (is_quantised(Arithmetic::kStorage)) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      Arithmetic::pack(scores + row * kRowFloats, kPageTokens);
    }
  }
  lookahead = own;
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
