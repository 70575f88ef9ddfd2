#pragma once

#include "backends/cuda/device/fragments.h"

// A tile's scores to its logits, in the order of these functions.
namespace sinkwell::gpu {

/// `key_scales` is null unless the keys have them.
SINKWELL_DEVICE void to_logits(const Problem& problem, const WarpNotes& notes, Pass pass,
                               const float* key_scales, Scores& scores) {
  const float scale = notes.walk.scale;
  if (key_scales == nullptr) {
    for_each(scores, [&](float& x, int, int) { x *= scale; });
  } else {
    // The two factors meet first, since one may be huge where the other is tiny.
    const float* own = key_scales + first_column();
    for_each(scores, [&](float& x, int, int key) { x *= scale * own[key]; });
  }
  if (problem.softcap != 0) {
    const float cap = problem.softcap * kLog2E;
    for_each(scores, [&](float& x, int, int) { x = cap * tanhf(x); });
  }
  if (problem.alibi_slopes.data != nullptr) {
    const int first = pass.first_key + first_column();
    for_each(scores, [&](float& x, int own, int key) {
      const RowNotes& row = notes.of(own);
      x = fmaf(-row.slope, fabsf(row.distance - static_cast<float>(first + key)), x);
    });
  }
}

/// The terms pass through local memory, so that the code that reads one exists once.
SINKWELL_DEVICE void add_mask(const Problem& problem, const RowBlock& block, const WarpNotes& notes,
                              int first_row, Pass pass, Scores& logits) {
  if (!has_mask(problem, block)) return;
  float biases[2][kTileKeys / 4];
  SINKWELL_NO_UNROLL
  for (int own = 0; own < 2; ++own) {
    const RowNotes& row = notes.of(own);
    const int head = block.head_of(problem, first_row + row_in_warp(own));
    SINKWELL_NO_UNROLL
    for (int i = 0; i < kTileKeys / 4; ++i) {
      const int key = pass.first_key + first_column() + i / 2 * 8 + i % 2;
      biases[own][i] = row.keys.holds(key)
                           ? bias_of(problem, block, row.token, head, notes.walk.origin + key)
                           : 0;
    }
  }
  for_each(logits, [&](float& x, int own, int key) {
    const float bias = biases[own][key / 8 * 2 + key % 2];
    x = bias == -kInfinity ? bias : x + bias;
  });
}

/// Replaces whatever a key has produced that the rule hides from a row.
SINKWELL_DEVICE void hide(const WarpNotes& notes, Pass pass, Scores& logits) {
  if (notes.walk.every.holds_all(pass.first_key)) return;
  const Keys seen[2] = {notes.of(0).seen_in(pass), notes.of(1).seen_in(pass)};
  const int first = pass.first_key + first_column();
  for_each(logits, [&](float& x, int own, int key) {
    if (!seen[own].holds(first + key)) x = -kInfinity;
  });
}

}  // namespace sinkwell::gpu
