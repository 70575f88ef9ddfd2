#ifdef __x86_64__

#include "backends/cpu/isa/target.h"

#include "backends/cpu/isa/tile_unit.h"

#define SINKWELL_ISA amx
#include "backends/cpu/isa/avx512bf16_target.h"

#include "backends/cpu/amx/routines.h"

#include "backends/cpu/generic/entry_points.h"

SINKWELL_END_TARGET

constinit const sinkwell::cpu::Kernel sinkwell::cpu::amx::kKernel = EntryPoints<OnTiles>::kKernel;

#endif  // __x86_64__
