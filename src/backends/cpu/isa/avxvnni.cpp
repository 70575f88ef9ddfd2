#ifdef __x86_64__

#include "backends/cpu/isa/target.h"

SINKWELL_BEGIN_TARGET("avx2,fma,f16c,avxvnni")

#define SINKWELL_ISA avxvnni
#include "backends/cpu/isa/avx2_vector.h"

namespace sinkwell::cpu::avxvnni {

/// See generic/integer_arithmetic.h.
struct ByteDot {
  using Left = std::int8_t;
  static constexpr bool kSignedRight = false;

  // As in avx512_byte_dot.h. Without the prefix, the assembler would pick AVX-512's encoding.
  static SINKWELL_INLINE Words add(Words sum, Words a, Words b) {
    asm volatile("%{vex%} vpdpbusd %1, %2, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
  }
};

}  // namespace sinkwell::cpu::avxvnni

#include "backends/cpu/generic/entry_points.h"

SINKWELL_END_TARGET

constinit const sinkwell::cpu::Kernel sinkwell::cpu::avxvnni::kKernel =
    EntryPoints<OnVectors<WidenedBf16, ByteDot, ByteDot>>::kKernel;

#endif  // __x86_64__
