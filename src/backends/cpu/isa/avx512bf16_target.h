#pragma once

// The target and the primitives of the kernels that have AVX-512 with both its dots.
SINKWELL_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx512bf16")

#include "backends/cpu/isa/avx512_vector.h"

#include "backends/cpu/isa/avx512_byte_dot.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// See generic/arithmetic.h.
struct Bf16Dot {
  static SINKWELL_INLINE Floats add(Floats sum, Floats a, Floats b) {
    return _mm512_dpbf16_ps(sum, as<__m512bh>(a), as<__m512bh>(b));
  }

  static SINKWELL_INLINE Floats narrow(Floats low, Floats high) {
    return as<Floats>(_mm512_cvtne2ps_pbh(high, low));
  }
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
