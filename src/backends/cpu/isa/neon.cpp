#ifdef __aarch64__

#include "backends/cpu/isa/target.h"

#define SINKWELL_ISA neon
#include "backends/cpu/isa/neon_vector.h"

namespace sinkwell::cpu::neon {

/// See generic/integer_arithmetic.h.
struct ByteDot {
  using Left = std::int8_t;
  static constexpr bool kSignedRight = true;

  static SINKWELL_INLINE Words add(Words sum, Words a, Words b) {
    const auto left = as<int8x16_t>(a);
    const auto right = as<int8x16_t>(b);
    // A sum of two products fits 16 bits: no left code is -128.
    const int16x8_t pairs =
        vpaddq_s16(vmull_s8(vget_low_s8(left), vget_low_s8(right)), vmull_high_s8(left, right));
    return as<Words>(vpadalq_s16(as<int32x4_t>(sum), pairs));
  }
};

}  // namespace sinkwell::cpu::neon

#include "backends/cpu/generic/entry_points.h"

constinit const sinkwell::cpu::Kernel sinkwell::cpu::neon::kKernel =
    EntryPoints<OnVectors<WidenedBf16, ByteDot, ByteDot>>::kKernel;

#endif  // __aarch64__
