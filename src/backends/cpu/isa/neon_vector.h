#pragma once

// The primitives of the Arm kernels.
#include "backends/cpu/isa/quad_vector.h"

namespace sinkwell::cpu::SINKWELL_ISA {

// 6 rows x 4 vectors: 24 of the 32 registers hold sums.
constexpr int kMaxRows = 6;
constexpr int kAccumulators = 24;

SINKWELL_INLINE Floats madd(Floats a, Floats b, Floats c) {
  return as<Floats>(vfmaq_f32(as<float32x4_t>(c), as<float32x4_t>(a), as<float32x4_t>(b)));
}

SINKWELL_INLINE Floats add_product(Floats sum, Floats a, Floats b) { return madd(a, b, sum); }

SINKWELL_INLINE bool any_greater(Floats a, Floats b) {
  return vmaxvq_u32(as<uint32x4_t>(a > b)) != 0;
}

SINKWELL_INLINE Floats widen_f16(Halves halves) {
  return as<Floats>(vcvt_f32_f16(as<float16x4_t>(halves)));
}

SINKWELL_INLINE Halves narrow_f16(Floats floats) {
  return as<Halves>(vcvt_f16_f32(as<float32x4_t>(floats)));
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
