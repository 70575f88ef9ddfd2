#include "kernels/cpu/kernel.h"

#include <array>
#include <cstdlib>
#include <string>

#include "core/refusal.h"
#include "kernels/cpu/isa/kernels.h"

namespace sinkwell::cpu {
namespace {

auto detect_isas() {
  const Isa portable{"portable", &portable::kKernel, true, true};
#ifdef __x86_64__
  // These also check that the system saves the wide registers. F16C predates AVX2 everywhere.
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  const bool bf16 = avx512 && __builtin_cpu_supports("avx512bf16");
  // The bf16 dot does about twice the work of a float32 FMA on AMD, but half of it on Intel.
  const bool amd = __builtin_cpu_is("amd");
  return std::array{portable, Isa{"avx2", &avx2::kKernel, avx2, true},
                    Isa{"avx512", &avx512::kKernel, avx512, true},
                    Isa{"avx512bf16", &avx512bf16::kKernel, bf16, amd}};
#else
  return std::array{portable};
#endif
}

const Isa& choose_isa() {
  const char* variable = std::getenv("SINKWELL_ISA");
  const std::string_view asked = variable == nullptr ? "" : variable;
  const Isa* chosen = nullptr;
  std::string names;
  for (const Isa& isa : all_isas()) {
    if (!isa.runs) continue;
    if (asked.empty() ? isa.pays : isa.name == asked) chosen = &isa;
    names += message(names.empty() ? "" : ", ", isa.name);
  }
  if (chosen == nullptr) {
    refuse<DeviceError>("SINKWELL_ISA is \"", asked, "\", but this machine runs only: ", names,
                        ". Name one of those, or unset it.");
  }
  return *chosen;
}

}  // namespace

std::span<const Isa> all_isas() {
  static const auto kIsas = detect_isas();
  return kIsas;
}

const Isa& chosen_isa() {
  static const Isa& chosen = choose_isa();
  return chosen;
}

}  // namespace sinkwell::cpu
