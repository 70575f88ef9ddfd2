#ifdef __x86_64__

#include "backends/cpu/isa/target.h"

SINKWELL_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")

#define SINKWELL_ISA avx512vnni
#include "backends/cpu/isa/avx512_vector.h"

#include "backends/cpu/isa/avx512_byte_dot.h"

#include "backends/cpu/generic/entry_points.h"

SINKWELL_END_TARGET

constinit const sinkwell::cpu::Kernel sinkwell::cpu::avx512vnni::kKernel =
    EntryPoints<OnVectors<WidenedBf16, ByteDot, ByteDot>>::kKernel;

#endif  // __x86_64__
