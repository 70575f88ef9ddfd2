#pragma once

// The primitives that are alike for every vector of 128 bits.
#define SINKWELL_LANES 4
#include "backends/cpu/generic/vector.h"

namespace sinkwell::cpu::SINKWELL_ISA {

SINKWELL_INLINE Words high_halves(Words words) { return words & 0xffff0000U; }
SINKWELL_INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }

SINKWELL_INLINE Ints nearest(Floats x) {
  return as<Ints>(as<Words>(x + kRounder) - as<std::uint32_t>(kRounder));
}

SINKWELL_INLINE SignedOctets narrow_to_bytes(const std::array<Ints, 4>& four) {
  const Shorts low = shuffle<evens>(as<Shorts>(four[0]), as<Shorts>(four[1]));
  const Shorts high = shuffle<evens>(as<Shorts>(four[2]), as<Shorts>(four[3]));
  return shuffle<evens>(as<SignedOctets>(low), as<SignedOctets>(high));
}

SINKWELL_INLINE Words extend(Halves halves) { return __builtin_convertvector(halves, Words); }

SINKWELL_INLINE unsigned lanes_of(Ints condition) {
  const Words bits = as<Words>(condition) & Words{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
}

SINKWELL_INLINE Words load_quads(const std::byte* const* rows, Index offset) {
  return load<Words>(rows[0] + offset);
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
