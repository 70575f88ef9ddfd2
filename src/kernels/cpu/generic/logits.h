#pragma once

#include "kernels/cpu/generic/softmax.h"

namespace sinkwell::cpu::SINKWELL_ISA {

inline float to_base_2(double natural) { return static_cast<float>(natural * std::numbers::log2e); }

/// The call's scale and softcap, ready for base-2 logits.
struct Scaling {
  explicit Scaling(const Problem& problem)
      : factor(problem.softcap > 0 ? static_cast<float>(problem.scale / problem.softcap)
                                   : to_base_2(problem.scale)),
        cap(to_base_2(problem.softcap)) {}

  float factor;
  float cap;
};

/// What turns one row's dot products with one tile into logits.
struct RowInTile {
  /// The slots that the row sees.
  Range slots;
  /// In base 2; 0 without ALiBi.
  float slope;
  /// From the row's query back to the tile's first slot.
  Index distance;
};

/// Scale, softcap, ALiBi, and last the mask, which replaces whatever a hidden slot produced.
SINKWELL_INLINE TileLogits make_logits(const float* scores, Scaling scaling, const RowInTile& row) {
  constexpr Index kVectors = kPageTokens / kLanes;
  TileLogits logits;
  SINKWELL_UNROLL
  for (Index i = 0; i < kVectors; ++i) logits[i] = load(scores + i * kLanes) * scaling.factor;
  if (scaling.cap > 0) {
    SINKWELL_UNROLL
    for (Index i = 0; i < kVectors; ++i) logits[i] = tanh(logits[i]) * scaling.cap;
  }
  if (row.slope != 0) {
    SINKWELL_UNROLL
    for (Index i = 0; i < kVectors; ++i) {
      const Floats behind = count_from(static_cast<float>(i * kLanes - row.distance));
      logits[i] = madd(behind, splat(row.slope), logits[i]);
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

/// Turns consecutive rows of scores into weights, in place, and updates their states.
template <class Arithmetic>
void fold_rows(Scaling scaling, const RowInTile* in_tile, Range rows, float* scores,
               SoftmaxStates states) {
  for (Index row = rows.begin; row < rows.end; ++row) {
    float* own = scores + row * kPageTokens;
    states[row].fold<Arithmetic>(make_logits(own, scaling, in_tile[row]), own);
  }
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
