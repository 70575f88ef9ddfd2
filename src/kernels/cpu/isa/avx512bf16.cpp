#ifdef __x86_64__

#include "kernels/cpu/isa/target.h"

SINKWELL_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")

#define SINKWELL_ISA avx512bf16
#include "kernels/cpu/isa/avx512_vector.h"

#include "kernels/cpu/generic/entry_points.h"

namespace sinkwell::cpu::avx512bf16 {

/// bf16 panels through the dot instruction, two rows at a time. Queries and weights are rounded to
/// bf16 for it, and packed in pairs into the first half of their rows. See arithmetic.h.
struct DotBf16 {
  static constexpr Storage kStorage = Storage::bf16;
  static constexpr int kPasses = 1;

  static SINKWELL_INLINE Floats right(const std::byte* group, int /*pass*/, Words keep) {
    return as<Floats>(load<Words>(group) & keep);
  }

  static SINKWELL_INLINE Floats left(const float* row, Index group, int /*pass*/) {
    return as<Floats>(Words{} + load<std::uint32_t>(row + group));
  }

  static SINKWELL_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
    return _mm512_dpbf16_ps(sum, as<__m512bh>(a), as<__m512bh>(b));
  }

  static void pack_query(float* row, Index floats) {
    for (Index i = 0; i < floats; i += kLanes) store(row + i / 2, narrow_bf16(load(row + i)));
  }

  // The sum is of the rounded weights, so that a row's weights still add up to one.
  static SINKWELL_INLINE Floats put_weights(float* row, Index at, Floats low, Floats high,
                                            Floats sum) {
    const auto packed = as<Floats>(_mm512_cvtne2ps_pbh(high, low));
    store(row + at / 2, packed);
    return multiply_add(packed, as<Floats>(Words{} + 0x3f803f80U), sum);
  }
};

}  // namespace sinkwell::cpu::avx512bf16

SINKWELL_END_TARGET

constinit const sinkwell::cpu::Kernel sinkwell::cpu::avx512bf16::kKernel = kKernelWith<DotBf16>;

#endif  // __x86_64__
