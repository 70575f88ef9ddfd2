#pragma once

namespace sinkwell::cpu::SINKWELL_ISA {

/// See generic/integer_arithmetic.h.
struct ByteDot {
  using Left = std::int8_t;
  static constexpr bool kSignedRight = true;

  static SINKWELL_INLINE Words add(Words sum, Words a, Words b) {
    return as<Words>(vdotq_s32(as<int32x4_t>(sum), as<int8x16_t>(b), as<int8x16_t>(a)));
  }
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
