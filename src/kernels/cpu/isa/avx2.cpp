#ifdef __x86_64__

#include "kernels/cpu/isa/target.h"

SINKWELL_BEGIN_TARGET("avx2,fma,f16c")

#define SINKWELL_ISA avx2
#define SINKWELL_LANES 8
#include "kernels/cpu/generic/vector.h"

namespace sinkwell::cpu::avx2 {

// 6 rows x 2 vectors: 12 of the 16 registers hold sums.
constexpr int kMaxRows = 6;
constexpr int kAccumulators = 12;

SINKWELL_INLINE Floats madd(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
SINKWELL_INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }

SINKWELL_INLINE bool any_greater(Floats a, Floats b) {
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GT_OQ)) != 0;
}

SINKWELL_INLINE Floats widen_f16(Halves halves) { return _mm256_cvtph_ps(as<__m128i>(halves)); }

SINKWELL_INLINE Halves narrow_f16(Floats floats) {
  return as<Halves>(_mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
}

}  // namespace sinkwell::cpu::avx2

#include "kernels/cpu/generic/entry_points.h"

SINKWELL_END_TARGET

constinit const sinkwell::cpu::Kernel sinkwell::cpu::avx2::kKernel = kKernelWith<WidenedBf16>;

#endif  // __x86_64__
