#pragma once

namespace sinkwell::cpu::SINKWELL_ISA {

/// VNNI. See generic/integer_arithmetic.h.
struct ByteDot {
  using Left = std::int8_t;
  static constexpr bool kSignedRight = false;

  static SINKWELL_INLINE Words add(Words sum, Words a, Words b) {
    return as<Words>(_mm512_dpbusd_epi32(as<__m512i>(sum), as<__m512i>(b), as<__m512i>(a)));
  }
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
