#ifdef __x86_64__

#include "backends/cpu/isa/target.h"

SINKWELL_BEGIN_TARGET("avx2,fma,f16c")

#define SINKWELL_ISA avx2
#include "backends/cpu/isa/avx2_vector.h"

#include "backends/cpu/isa/dots_without_vnni.h"

#include "backends/cpu/generic/entry_points.h"

SINKWELL_END_TARGET

constinit const sinkwell::cpu::Kernel sinkwell::cpu::avx2::kKernel =
    EntryPoints<OnVectors<WidenedBf16, ShortDot, NibbleDot>>::kKernel;

#endif  // __x86_64__
