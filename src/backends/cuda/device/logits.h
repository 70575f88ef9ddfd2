#pragma once

#include "backends/cuda/device/stage.h"

// A tile's scores to its logits, in the order of these functions.
namespace sinkwell::gpu {

/// `key_scales` is null unless the keys have them.
SINKWELL_DEVICE void scale_scores(const WarpNotes& notes, const float* key_scales, Scores& scores) {
  const float scale = notes.walk.scale;
  if (key_scales == nullptr) {
    for_each(scores, [&](float& x, int, int) { x *= scale; });
  } else {
    // The two factors meet first, since one may be huge where the other is tiny.
    const float* own = key_scales + first_column();
    for_each(scores, [&](float& x, int, int key) { x *= scale * own[key]; });
  }
}

/// Keys that follow each other have the same pairs as a rule, so the queries' are seldom read.
SINKWELL_DEVICE void add_outliers(const Problem& problem, const RowBlock& block,
                                  const WarpNotes& notes, int first_row, const TileScales& tile,
                                  Scores& scores) {
  const auto pairs_of = [&](int own) {
    const int row = std::min(first_row + row_in_warp(own), block.rows - 1);
    return at_address<const FloatPair>(block.query_of(problem, row, notes.walk.origin) +
                                       problem.query_rows.pairs_offset());
  };
  SINKWELL_NO_UNROLL
  for (int i = 0; i < problem.outliers.words; ++i) {
    const std::uint32_t* words = tile.outliers[i];
    if (!any_in_warp((words[lane_index()] | words[lane_index() + kWarp]) != 0)) continue;
    const FloatPair* const rows[2] = {pairs_of(0), pairs_of(1)};
    FloatPair queries[2] = {};
    std::uint32_t held = 0;
    SINKWELL_UNROLL
    for (int own = 0; own < kTileKeys / 4; ++own) {
      const int key = first_column() + own / 2 * 8 + own % 2;
      const OutlierWord word{words[key]};
      if (word.tag() != held) {
        held = word.tag();
        queries[0] = rows[0][problem.outliers.pair_of(held)];
        queries[1] = rows[1][problem.outliers.pair_of(held)];
      }
      const float step = notes.walk.scale * word.step(tile.keys[key]);
      SINKWELL_UNROLL
      for (int row = 0; row < 2; ++row) {
        float& x = scores[own / 2][2 * row + own % 2];
        x = fmaf(queries[row].high, word.second_count() * step,
                 fmaf(queries[row].low, word.first_count() * step, x));
      }
    }
  }
}

SINKWELL_DEVICE void cap_and_bias(const Problem& problem, const WarpNotes& notes, Pass pass,
                                  Scores& scores) {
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
