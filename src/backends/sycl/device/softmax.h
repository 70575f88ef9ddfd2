#pragma once

#include "backends/sycl/device/local.h"

// A tile's scores to its weights. A row's arithmetic never depends on the other rows, and a hidden
// key changes no bit of it.
namespace sinkwell::gpu::xe {

/// By the rule, and by any mask. `key` counts from the segment's first, and `bias` gets the mask's.
SINKWELL_DEVICE bool sees(const Problem& problem, const RowBlock& block, const Walk& walk,
                          Pass pass, int row, const RowNotes& notes, int key, float& bias) {
  bias = 0;
  if (!notes.seen_in(pass).holds(key)) return false;
  if (has_mask(problem, block))
    bias = bias_of(problem, block, notes.token, block.head_of(problem, row), walk.origin + key);
  return bias != -kInfinity;
}

/// Adds to a scaled score what its key's outliers contribute.
template <int Rows>
SINKWELL_DEVICE float with_outliers(const Problem& problem, Local<Rows>& local, int row, int slot,
                                    float x) {
  for (int i = 0; i < problem.outliers.words; ++i) {
    const OutlierWord word = local.outliers[i][slot];
    if (word.tag() == 0) continue;
    const FloatPair query = local.pairs_of(problem, row)[problem.outliers.pair_of(word.tag())];
    const float step = local.walk.scale * word.step(local.scales[0][slot]);
    x = fmaf(query.high, word.second_count() * step, fmaf(query.low, word.first_count() * step, x));
  }
  return x;
}

/// A sub-group takes one row.
template <int Rows>
SINKWELL_DEVICE void weigh(const Problem& problem, Local<Rows>& local, Pass pass, int row) {
  constexpr int kOwn = kTileKeys / kWarp;
  RowState& state = local.rows[row];
  const RowNotes notes = state.notes;
  const Weights before = state.segment;
  float logits[kOwn];
  bool is_seen[kOwn];
  float most = before.reference;
  SINKWELL_UNROLL
  for (int i = 0; i < kOwn; ++i) {
    const int slot = lane_index() + i * kWarp;
    const int key = pass.first_key + slot;
    // The two factors meet first, since one may be huge where the other is tiny.
    float x = state.scores[slot] * (local.walk.scale * local.scales[0][slot]);
    x = with_outliers(problem, local, row, slot, x);
    if (problem.softcap != 0) x = problem.softcap * kLog2E * tanhf(x);
    if (problem.alibi_slopes.data != nullptr)
      x = fmaf(-notes.slope, fabsf(notes.distance - static_cast<float>(key)), x);
    float bias = 0;
    is_seen[i] = sees(problem, local.block, local.walk, pass, row, notes, key, bias);
    logits[i] = is_seen[i] ? x + bias : -kInfinity;
    most = fmaxf(most, logits[i]);
  }
  most = most_across_warp(most);
  float sum = 0;
  SINKWELL_UNROLL
  for (int i = 0; i < kOwn; ++i) {
    const int slot = lane_index() + i * kWarp;
    const float weight = power_of_two(logits[i] - most);
    sum += weight;
    state.scores[slot] = is_seen[i] ? weight * local.scales[1][slot] : 0;
  }
  sum = sum_across_warp(sum);
  sync_warp();
  if (lane_index() != 0) return;
  state.blend.own = power_of_two(before.reference - most);
  state.segment = {fmaf(before.sum, state.blend.own, sum), most};
}

}  // namespace sinkwell::gpu::xe
