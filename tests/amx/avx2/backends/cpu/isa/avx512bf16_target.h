#pragma once

// Stands in for the library's header of this name, on a machine with no more than AVX2.
SINKWELL_BEGIN_TARGET("avx2,fma,f16c")

#include "backends/cpu/isa/avx2_vector.h"

#include "backends/cpu/generic/elements.h"

namespace sinkwell::cpu::SINKWELL_ISA {

struct ByteDot {
  using Left = std::int8_t;
  static constexpr bool kSignedRight = false;

  static SINKWELL_INLINE Words high_bytes(Words x) { return as<Words>(as<SignedShorts>(x) >> 8); }

  static SINKWELL_INLINE Words add(Words sum, Words a, Words b) {
    return sum + madd_shorts(high_bytes(a << 8U), b & 0x00ff00ffU) +
           madd_shorts(high_bytes(a), b >> 8U & 0x00ff00ffU);
  }
};

struct Bf16Dot {
  static SINKWELL_INLINE Floats add(Floats sum, Floats a, Floats b) {
    const auto left = as<Words>(a);
    const auto right = as<Words>(b);
    sum = madd(as<Floats>(left & 0xffff0000U), as<Floats>(right & 0xffff0000U), sum);
    return madd(as<Floats>(left << 16U), as<Floats>(right << 16U), sum);
  }

  static SINKWELL_INLINE Floats narrow(Floats low, Floats high) {
    return as<Floats>(
        shuffle<evens>(as<Shorts>(round_to_bf16(low)), as<Shorts>(round_to_bf16(high))));
  }
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
