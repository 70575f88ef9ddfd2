#include "backends/cpu/tile_permission.h"
#include "tile_model.h"

bool sinkwell::cpu::may_use_tiles() {
  const bool has_vectors = SINKWELL_ON_AVX2 != 0 || (__builtin_cpu_supports("avx512vnni") &&
                                                     __builtin_cpu_supports("avx512bf16"));
  return has_vectors && test::tile_model::fault() != "refused";
}
