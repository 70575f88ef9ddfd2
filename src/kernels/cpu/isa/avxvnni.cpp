#ifdef __x86_64__

#include "kernels/cpu/isa/target.h"

SINKWELL_BEGIN_TARGET("avx2,fma,f16c,avxvnni")

#define SINKWELL_ISA avxvnni
#include "kernels/cpu/isa/avx2_vector.h"

namespace sinkwell::cpu::avxvnni {

/// See generic/integer_arithmetic.h.
struct ByteDot {
  using Left = std::int8_t;
  static constexpr bool kSignedRight = false;

  static SINKWELL_INLINE Words add(Words sum, Words a, Words b) {
    return as<Words>(_mm256_dpbusd_avx_epi32(as<__m256i>(sum), as<__m256i>(b), as<__m256i>(a)));
  }
};

}  // namespace sinkwell::cpu::avxvnni

#include "kernels/cpu/generic/entry_points.h"

SINKWELL_END_TARGET

constinit const sinkwell::cpu::Kernel sinkwell::cpu::avxvnni::kKernel =
    EntryPoints<WidenedBf16, ByteDot, ByteDot>::kKernel;

#endif  // __x86_64__
