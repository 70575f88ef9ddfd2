#include "backends/cpu/kernel.h"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#include "backends/cpu/agreement.h"
#include "backends/cpu/tile_permission.h"
#include "core/refusal.h"

namespace sinkwell::cpu {

// Each is the source in generic/, compiled in the file of the same name in isa/.
namespace portable {
extern const Kernel kKernel;
}
namespace avx2 {
extern const Kernel kKernel;
}
namespace avxvnni {
extern const Kernel kKernel;
}
namespace avx512 {
extern const Kernel kKernel;
}
namespace avx512vnni {
extern const Kernel kKernel;
}
namespace avx512bf16 {
extern const Kernel kKernel;
}
namespace amx {
extern const Kernel kKernel;
}
namespace neon {
extern const Kernel kKernel;
}
namespace neondot {
extern const Kernel kKernel;
}
namespace neonbf16 {
extern const Kernel kKernel;
}

namespace {

constexpr Isa kPortable{"portable", &portable::kKernel, true, true};

#if defined(__x86_64__)

bool has_avx_vnni() {
  std::array<unsigned, 4> words{};
  return __get_cpuid_count(7, 1, words.data(), &words[1], &words[2], &words[3]) != 0 &&
         (words[0] >> 4U & 1U) != 0;
}

auto detect_isas() {
  // These also check that the system saves the wide registers. F16C predates AVX2 everywhere.
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  const bool bf16 = vnni && __builtin_cpu_supports("avx512bf16");
  // The bf16 dot does about twice the work of a float32 FMA on AMD, but half of it on Intel.
  const bool amd = __builtin_cpu_is("amd");
  const bool tiles = avx2 && amx::kKernel.attend != nullptr && may_use_tiles();
  return std::array{kPortable,
                    Isa{"avx2", &avx2::kKernel, avx2, true},
                    Isa{"avxvnni", &avxvnni::kKernel, avx2 && has_avx_vnni(), true},
                    Isa{"avx512", &avx512::kKernel, avx512, true},
                    Isa{"avx512vnni", &avx512vnni::kKernel, vnni, true},
                    Isa{"avx512bf16", &avx512bf16::kKernel, bf16, amd},
                    Isa{.name = "amx",
                        .kernel = &amx::kKernel,
                        .runs = tiles,
                        .pays = true,
                        .needs_check = true}};
}

#elif defined(SINKWELL_ARM_EXTENSIONS)

auto detect_isas() {
#if defined(__linux__)
  const bool dot = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  const bool bf16 = dot && (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
#elif defined(__ARM_FEATURE_DOTPROD)
  const bool dot = true;
  const bool bf16 = false;
#else
  const bool dot = false;
  const bool bf16 = false;
#endif
  return std::array{kPortable, Isa{"neon", &neon::kKernel, true, true},
                    Isa{"neondot", &neondot::kKernel, dot, true},
                    Isa{"neonbf16", &neonbf16::kKernel, bf16, true}};
}

#elif defined(__aarch64__)

auto detect_isas() { return std::array{kPortable, Isa{"neon", &neon::kKernel, true, true}}; }

#else

auto detect_isas() { return std::array{kPortable}; }

#endif

const Isa& choose_isa() {
  const char* variable = std::getenv("SINKWELL_ISA");
  const std::string_view asked = variable == nullptr ? "" : variable;
  const Isa* chosen = nullptr;
  const Isa* trusted = &kPortable;
  std::string names;
  for (const Isa& isa : all_isas()) {
    if (!isa.runs) continue;
    if (asked.empty() ? isa.pays : isa.name == asked) chosen = &isa;
    if (isa.pays && !isa.needs_check) trusted = &isa;
    names += message(names.empty() ? "" : ", ", isa.name);
  }
  if (chosen == nullptr) {
    refuse<DeviceError>("SINKWELL_ISA is \"", asked, "\", but this machine runs only: ", names,
                        ". Name one of those, or unset it.");
  }
  if (!chosen->needs_check || agrees(*chosen->kernel, *trusted->kernel)) return *chosen;
  const std::string fault = message("the ", chosen->name, " kernel disagrees with ", trusted->name,
                                    " on a small problem on this machine");
  if (!asked.empty()) {
    refuse<DeviceError>("SINKWELL_ISA is \"", asked, "\", but ", fault, ". Unset it.");
  }
  std::fputs(message("sinkwell: ", fault, ", so ", trusted->name, " is used.\n").c_str(), stderr);
  return *trusted;
}

}  // namespace

std::span<const Isa> all_isas() {
  static const auto kIsas = [] {
    auto isas = detect_isas();
    // A kernel that the build leaves out is empty.
    for (Isa& isa : isas) isa.runs = isa.runs && isa.kernel->attend != nullptr;
    return isas;
  }();
  return kIsas;
}

const Isa& chosen_isa() {
  static const Isa& chosen = choose_isa();
  return chosen;
}

}  // namespace sinkwell::cpu
