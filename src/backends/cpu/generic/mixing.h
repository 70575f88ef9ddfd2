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

/// The stages among `Count` vectors that lie `step` apart, in registers.
template <int Count>
SINKWELL_INLINE void hadamard_in_registers(float* row, Index count, Index step) {
  for (Index first = 0; first < count; first += Count * step) {
    for (float* at = row + first; at < row + first + step; at += kLanes) {
      std::array<Floats, Count> own;
      SINKWELL_UNROLL
      for (int i = 0; i < Count; ++i) own[i] = load(at + i * step);
      SINKWELL_UNROLL
      for (int apart = 1; apart < Count; apart *= 2) {
        SINKWELL_UNROLL
        for (int pair = 0; pair < Count / 2; ++pair) {
          const int low = pair + (pair & -apart);
          const Floats sum = own[low] + own[low + apart];
          own[low + apart] = own[low] - own[low + apart];
          own[low] = sum;
        }
      }
      SINKWELL_UNROLL
      for (int i = 0; i < Count; ++i) store(at + i * step, own[i]);
    }
  }
}

/// The stages between vectors, up to three for each pass through memory.
inline void hadamard_of_vectors(float* row, Channels channels) {
  for (Index step = kLanes; step < channels.block; step *= 8) {
    if (8 * step <= channels.block) {
      hadamard_in_registers<8>(row, channels.count, step);
    } else if (4 * step == channels.block) {
      hadamard_in_registers<4>(row, channels.count, step);
    } else {
      hadamard_in_registers<2>(row, channels.count, step);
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
