// The kernel in the compiler's own vector types, for any processor.
#include "backends/cpu/isa/target.h"

#define SINKWELL_ISA portable
#include "backends/cpu/isa/quad_vector.h"

namespace sinkwell::cpu::portable {

constexpr int kMaxRows = 3;
constexpr int kAccumulators = 12;

SINKWELL_INLINE Floats madd(Floats a, Floats b, Floats c) {
#ifdef FP_FAST_FMAF
  for (int i = 0; i < kLanes; ++i) c[i] = std::fma(a[i], b[i], c[i]);
  return c;
#else
  return a * b + c;  // Without the instruction, std::fma is a library call for each lane.
#endif
}

SINKWELL_INLINE Floats add_product(Floats sum, Floats a, Floats b) { return madd(a, b, sum); }

SINKWELL_INLINE bool any_greater(Floats a, Floats b) {
  const Ints greater = a > b;
  return (greater[0] | greater[1] | greater[2] | greater[3]) != 0;
}

// float16 has 13 fewer fraction bits than float32, and an exponent bias that is 112 smaller.
constexpr std::uint32_t kRebias = 112U << 23U;

SINKWELL_INLINE Floats widen_f16(Halves halves) {
  const Words bits = __builtin_convertvector(halves, Words);
  const Words size = bits & 0x7fffU;
  const Floats denormal = __builtin_convertvector(as<Ints>(size), Floats) * 0x1p-24F;
  Words wide = (size << 13U) + kRebias;
  wide = size < 0x0400U ? as<Words>(denormal) : wide;
  wide = size >= 0x7c00U ? wide + kRebias : wide;
  return as<Floats>(wide | (bits & 0x8000U) << 16U);
}

SINKWELL_INLINE Halves narrow_f16(Floats floats) {
  const Words size = as<Words>(floats) & 0x7fffffffU;
  const auto magnitude = as<Floats>(size);
  // Floats from 0.5 to 1 are 2^-24 apart, as float16's denormals are, so the sum rounds to one.
  const Words denormal = as<Words>(magnitude + 0.5F) & 0x7ffU;
  Words bits = (size - kRebias + 0xfffU + (size >> 13U & 1U)) >> 13U;
  bits = magnitude < 0x1p-14F ? denormal : bits;
  bits = magnitude >= 65520.0F ? Words{} + 0x7c00U : bits;
  bits = size > 0x7f800000U ? Words{} + 0x7e00U : bits;
  return __builtin_convertvector(bits | (as<Words>(floats) >> 16U & 0x8000U), Halves);
}

/// See generic/integer_arithmetic.h.
struct ByteDot {
  using Left = std::int8_t;
  static constexpr bool kSignedRight = true;

  static SINKWELL_INLINE SignedShorts high_bytes(Words x) { return as<SignedShorts>(x) >> 8; }
  static SINKWELL_INLINE SignedShorts low_bytes(Words x) { return high_bytes(x << 8U); }

  static SINKWELL_INLINE Words add(Words sum, Words a, Words b) {
    // A product of two bytes fits 16 bits, and so does a sum of two: no left code is -128.
    const SignedShorts pairs = low_bytes(a) * low_bytes(b) + high_bytes(a) * high_bytes(b);
    return sum + as<Words>((as<Ints>(as<Words>(pairs) << 16U) >> 16) + (as<Ints>(pairs) >> 16));
  }
};

}  // namespace sinkwell::cpu::portable

#include "backends/cpu/generic/entry_points.h"

constinit const sinkwell::cpu::Kernel sinkwell::cpu::portable::kKernel =
    EntryPoints<OnVectors<WidenedBf16, ByteDot, ByteDot>>::kKernel;
