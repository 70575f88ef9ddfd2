#pragma once

#include "backends/cpu/generic/vector.h"

// The mixing of channels that core/mixing.h describes. Its sums never outgrow the largest input.
namespace sinkwell::cpu::SINKWELL_ISA {

/// The stages of a Hadamard transform that stay inside one vector.
template <int Step = 1>
SINKWELL_INLINE Floats hadamard_of_lanes(Floats x) {
  if constexpr (Step == kLanes) {
    return x;
  } else {
    const Floats signs = shuffle<by_bit<Step>>(splat(1), splat(-1));
    return hadamard_of_lanes<2 * Step>(madd(x, signs, shuffle<across<Step>>(x, x)));
  }
}

/// The stages between vectors.
inline void hadamard_of_vectors(float* row, Channels channels) {
  for (Index step = kLanes; step < channels.block; step *= 2) {
    for (Index first = 0; first < channels.count; first += 2 * step) {
      for (Index i = first; i < first + step; i += kLanes) {
        const Floats a = load(row + i);
        const Floats b = load(row + i + step);
        store(row + i, a + b);
        store(row + i + step, a - b);
      }
    }
  }
}

/// The product of two mixed rows is that of the rows themselves, divided by `channels.block`.
inline void mix(float* row, Channels channels) {
  if (channels.block == 1) return;
  const float share = 1 / static_cast<float>(channels.block);
  for (Index i = 0; i < channels.count; i += kLanes) {
    store(row + i, hadamard_of_lanes(load(row + i) * (load(&kMixingSigns[i]) * share)));
  }
  hadamard_of_vectors(row, channels);
}

inline void unmix(float* row, Channels channels) {
  if (channels.block == 1) return;
  hadamard_of_vectors(row, channels);
  for (Index i = 0; i < channels.count; i += kLanes) {
    store(row + i, hadamard_of_lanes(load(row + i)) * load(&kMixingSigns[i]));
  }
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
