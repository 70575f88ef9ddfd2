#pragma once

#include "backends/cpu/generic/mixing.h"
#include "backends/cpu/generic/tensor_rows.h"

// Steers a key's rounding errors away from its large channels: see core/shaping.h.
namespace sinkwell::cpu::SINKWELL_ISA {

struct KeyShape {
  Channels channels;
  const OutlierFormat& pairs;
  /// Before any clipping, the size of the scale is at least this.
  float least_scale;
};

/// Plain loops, which the compiler vectorises.
template <Index Stride>
void join_pairs(float* first, Index apart, Index pairs) {
  for (Index i = 0; i < pairs * Stride; i += Stride) {
    first[i] = first[i + apart] = (first[i] + first[i + apart]) / 2;
  }
}

/// From a mixed row to each channel's gain, in place.
inline void find_gains(const KeyShape& shape, float* row) {
  const auto& [channels, pairs, least_scale] = shape;
  unmix(row, channels);
  Floats sums{};
  for (Index i = 0; i < channels.count; i += kLanes) {
    const Floats squares = load(row + i) * load(row + i);
    store(row + i, squares);
    sums += squares;
  }
  float* turned = row + pairs.first;
  pairs.interleaved ? join_pairs<2>(turned, 1, pairs.turned)
                    : join_pairs<1>(turned, pairs.turned, pairs.turned);
  join_pairs<1>(turned + Index{2} * pairs.turned, pairs.others, pairs.others);
  const Floats factor =
      splat(kShapingGain * static_cast<float>(channels.count) / std::max(sum_of_lanes(sums), 1.0F));
  for (Index i = 0; i < channels.count; i += kLanes) {
    store(row + i,
          -max(-madd(load(row + i), factor, splat(-kShapingGain)), splat(-kMostShapingGain)));
  }
}

/// `aims` is a mixed row in steps of its codes, and `wanted` gets a copy. For a key, the aims then
/// move so that their codes are better than the nearest.
template <class Codes>
void shape_errors(const KeyShape* key, Index count, float* aims, float* wanted) {
  for (Index i = 0; i < count; i += kLanes) store(wanted + i, load(aims + i));
  if (key == nullptr) return;
  const KeyShape& shape = *key;
  RowBuffer gains;
  RowBuffer errors;
  for (Index i = 0; i < count; i += kLanes) store(&gains[i], load(wanted + i));
  find_gains(shape, gains.data());
  for (int turn = 0; turn < kShapingRounds; ++turn) {
    for (Index i = 0; i < count; i += kLanes)
      store(&errors[i], Codes::rounded(load(aims + i)) - load(wanted + i));
    unmix(errors.data(), shape.channels);
    for (Index i = 0; i < count; i += kLanes) store(&errors[i], load(&errors[i]) * load(&gains[i]));
    mix(errors.data(), shape.channels);
    for (Index i = 0; i < count; i += kLanes) store(aims + i, load(aims + i) - load(&errors[i]));
  }
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
