#pragma once

// The primitives that are alike for every vector of 128 bits.
#define SINKWELL_LANES 4
#include "kernels/cpu/generic/vector.h"

namespace sinkwell::cpu::SINKWELL_ISA {

SINKWELL_INLINE Words high_halves(Words words) { return words & 0xffff0000U; }
SINKWELL_INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }

SINKWELL_INLINE unsigned lanes_of(Ints condition) {
  const Words bits = as<Words>(condition) & Words{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
}

SINKWELL_INLINE Words zip(Halves low, Halves high) {
  return as<Words>(__builtin_shufflevector(low, high, 0, 4, 1, 5, 2, 6, 3, 7));
}

SINKWELL_INLINE Words load_quads(const std::byte* const* rows, Index offset) {
  return load<Words>(rows[0] + offset);
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
