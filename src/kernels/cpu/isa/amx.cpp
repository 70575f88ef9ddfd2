#ifdef __x86_64__

#include "kernels/cpu/isa/target.h"

#include "kernels/cpu/isa/tile_unit.h"

#define SINKWELL_ISA amx
#include "kernels/cpu/isa/avx512bf16_target.h"

#include "kernels/cpu/amx/routines.h"

#include "kernels/cpu/generic/entry_points.h"

SINKWELL_END_TARGET

constinit const sinkwell::cpu::Kernel sinkwell::cpu::amx::kKernel = EntryPoints<OnTiles>::kKernel;

#endif  // __x86_64__
