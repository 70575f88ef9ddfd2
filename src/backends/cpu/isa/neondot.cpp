#include "backends/cpu/isa/target.h"

#ifdef SINKWELL_ARM_EXTENSIONS

SINKWELL_BEGIN_TARGET("arch=armv8.2-a+dotprod")

#define SINKWELL_ISA neondot
#include "backends/cpu/isa/neon_vector.h"

#include "backends/cpu/isa/neon_byte_dot.h"

#include "backends/cpu/generic/entry_points.h"

SINKWELL_END_TARGET

constinit const sinkwell::cpu::Kernel sinkwell::cpu::neondot::kKernel =
    EntryPoints<OnVectors<WidenedBf16, ByteDot, ByteDot>>::kKernel;

#endif  // SINKWELL_ARM_EXTENSIONS
