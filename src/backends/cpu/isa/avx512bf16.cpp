#ifdef __x86_64__

#include "backends/cpu/isa/target.h"

#define SINKWELL_ISA avx512bf16
#include "backends/cpu/isa/avx512bf16_target.h"

#include "backends/cpu/generic/entry_points.h"

namespace sinkwell::cpu::avx512bf16 {

/// This kernel is chosen only on AMD's processors.
struct OnZen : OnVectors<DottedBf16<Bf16Dot>, ByteDot, ByteDot> {
  static constexpr Streams kStreams = Streams::one;
};

}  // namespace sinkwell::cpu::avx512bf16

SINKWELL_END_TARGET

constinit const sinkwell::cpu::Kernel sinkwell::cpu::avx512bf16::kKernel =
    EntryPoints<OnZen>::kKernel;

#endif  // __x86_64__
