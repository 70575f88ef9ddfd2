#include "backends/cpu/tile_permission.h"

#if defined(__x86_64__) && defined(__linux__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#endif

namespace sinkwell::cpu {

bool may_use_tiles() {
#if defined(__x86_64__) && defined(__linux__)
  constexpr unsigned kBf16TilesAndInt8 = 1U << 22U | 1U << 24U | 1U << 25U;
  constexpr long kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, since Linux 5.16
  constexpr long kTileData = 18;
  std::array<unsigned, 4> words{};
  return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bf16") &&
         __get_cpuid_count(7, 0, words.data(), &words[1], &words[2], &words[3]) != 0 &&
         (words[3] & kBf16TilesAndInt8) == kBf16TilesAndInt8 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

}  // namespace sinkwell::cpu
