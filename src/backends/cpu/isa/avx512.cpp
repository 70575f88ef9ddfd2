#ifdef __x86_64__

#include "backends/cpu/isa/target.h"

SINKWELL_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")

#define SINKWELL_ISA avx512
#include "backends/cpu/isa/avx512_vector.h"

#include "backends/cpu/isa/dots_without_vnni.h"

#include "backends/cpu/generic/entry_points.h"

SINKWELL_END_TARGET

constinit const sinkwell::cpu::Kernel sinkwell::cpu::avx512::kKernel =
    EntryPoints<OnVectors<WidenedBf16, ShortDot, NibbleDot>>::kKernel;

#endif  // __x86_64__
