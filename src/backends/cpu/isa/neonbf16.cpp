#include "backends/cpu/isa/target.h"

#ifdef SINKWELL_ARM_EXTENSIONS

SINKWELL_BEGIN_TARGET("arch=armv8.2-a+dotprod+bf16")

#define SINKWELL_ISA neonbf16
#include "backends/cpu/isa/neon_vector.h"

#include "backends/cpu/isa/neon_byte_dot.h"

namespace sinkwell::cpu::neonbf16 {

/// See generic/arithmetic.h.
struct Bf16Dot {
  static SINKWELL_INLINE Floats add(Floats sum, Floats a, Floats b) {
    asm("" : "+w"(b));  // GCC 12 loads a constant bf16 vector as if it were float16.
    return as<Floats>(vbfdotq_f32(as<float32x4_t>(sum), as<bfloat16x8_t>(a), as<bfloat16x8_t>(b)));
  }

  static SINKWELL_INLINE Floats narrow(Floats low, Floats high) {
    return as<Floats>(
        vcvtq_high_bf16_f32(vcvtq_low_bf16_f32(as<float32x4_t>(low)), as<float32x4_t>(high)));
  }
};

}  // namespace sinkwell::cpu::neonbf16

#include "backends/cpu/generic/entry_points.h"

SINKWELL_END_TARGET

constinit const sinkwell::cpu::Kernel sinkwell::cpu::neonbf16::kKernel =
    EntryPoints<OnVectors<DottedBf16<Bf16Dot>, ByteDot, ByteDot>>::kKernel;

#endif  // SINKWELL_ARM_EXTENSIONS
