// The loops are assembly, so that no optimiser can hoist or drop a product, and so that they build
// with compilers that lack an extension's intrinsics.
#include "peaks.h"

#include "backends/cpu/tile_permission.h"

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace sinkwell::bench {
namespace {

// NOLINTBEGIN(portability-no-assembler, bugprone-macro-parentheses): the arguments are strings
#define SINKWELL_EACH(chains, text) ".irp r," chains "\n" text "\n.endr\n"

#ifdef __x86_64__

#define SINKWELL_12 "0,1,2,3,4,5,6,7,8,9,10,11"
#define SINKWELL_14 SINKWELL_12 ",12,13"

// The factors are in registers 14 and 15, and \r is a chain's accumulator.
// clang-format off
#define SINKWELL_LOOP(name, move, reg, chains, before, step, after)                       \
  void name(const Factors& factors, std::int64_t rounds, Sums& sums) {                    \
    sums = {};                                                                            \
    asm volatile(                                                                         \
        move " (%[factors]), %%" reg "14\n"                                               \
        move " 64(%[factors]), %%" reg "15\n"                                             \
        SINKWELL_EACH(chains, move " 64*\\r(%[sums]), %%" reg "\\r")                      \
        before "\n.p2align 6\n1:\n"                                                       \
        SINKWELL_EACH(chains, step)                                                       \
        "dec %[rounds]\njnz 1b\n"                                                         \
        SINKWELL_EACH(chains, move " %%" reg "\\r, 64*\\r(%[sums])")                      \
        after                                                                             \
        : [rounds] "+r"(rounds)                                                           \
        : [factors] "r"(factors.data()), [sums] "r"(sums.data())                          \
        : "cc", "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", \
          "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");          \
  }

#define SINKWELL_SINGLE(name, reg, instruction)                         \
  SINKWELL_LOOP(name, "vmovups", reg, SINKWELL_14, "",                  \
                instruction " %%" reg "14, %%" reg "15, %%" reg "\\r", "vzeroupper")

// What stands in for an int8 dot. Register 12 holds 16-bit ones.
#define SINKWELL_SEQUENCE(name, reg)                                                           \
  SINKWELL_LOOP(name, "vmovups", reg, SINKWELL_12,                                             \
                "vpcmpeqw %%xmm12, %%xmm12, %%xmm12\n"                                         \
                "vpabsw %%xmm12, %%xmm12\n"                                                    \
                "vpbroadcastw %%xmm12, %%" reg "12",                                           \
                "vpmaddubsw %%" reg "14, %%" reg "15, %%" reg "13\n"                           \
                "vpmaddwd %%" reg "12, %%" reg "13, %%" reg "13\n"                             \
                "vpaddd %%" reg "13, %%" reg "\\r, %%" reg "\\r", "vzeroupper")

SINKWELL_LOOP(sse, "movups", "xmm", SINKWELL_12, "",
              "movaps %%xmm14, %%xmm13\nmulps %%xmm15, %%xmm13\naddps %%xmm13, %%xmm\\r", "")
SINKWELL_SINGLE(avx2_fma, "ymm", "vfmadd231ps")
SINKWELL_SINGLE(avx512_fma, "zmm", "vfmadd231ps")
SINKWELL_SINGLE(avx512_bf16, "zmm", "vdpbf16ps")
SINKWELL_SINGLE(avx_vnni, "ymm", "%{vex%} vpdpbusd")
SINKWELL_SINGLE(avx512_vnni, "zmm", "vpdpbusd")
SINKWELL_SEQUENCE(avx2_sequence, "ymm")
SINKWELL_SEQUENCE(avx512_sequence, "zmm")
// clang-format on

/// What `ldtilecfg` reads: all eight tiles, at their full size.
struct alignas(64) TileShapes {
  std::uint8_t palette = 1;
  std::array<std::uint8_t, 15> unused{};
  std::array<std::uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
  std::array<std::uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
};
static_assert(sizeof(TileShapes) == 64);
constexpr TileShapes kTileShapes;

// Tiles 0 to 3 gather the products of tiles 4 and 5 with tiles 6 and 7. Other libraries use the
// same threads' tiles, so each call configures them and releases them.
// These loops have never run: they were checked only by their disassembly.
// clang-format off
#define SINKWELL_TILES(name, instruction)                                                  \
  void name(const Factors& factors, std::int64_t rounds, Sums& sums) {                     \
    asm volatile(                                                                          \
        "ldtilecfg %[shapes]\n"                                                            \
        SINKWELL_EACH("0,1,2,3", "tilezero %%tmm\\r")                                      \
        SINKWELL_EACH("4,5,6,7", "tileloadd 1024*(\\r-4)(%[factors],%[row],1), %%tmm\\r")  \
        ".p2align 6\n1:\n"                                                                 \
        instruction " %%tmm6, %%tmm4, %%tmm0\n"                                            \
        instruction " %%tmm7, %%tmm4, %%tmm1\n"                                            \
        instruction " %%tmm6, %%tmm5, %%tmm2\n"                                            \
        instruction " %%tmm7, %%tmm5, %%tmm3\n"                                            \
        "dec %[rounds]\njnz 1b\n"                                                          \
        SINKWELL_EACH("0,1,2,3", "tilestored %%tmm\\r, 1024*\\r(%[sums],%[row],1)")        \
        "tilerelease"                                                                      \
        : [rounds] "+&r"(rounds)                                                           \
        : [shapes] "m"(kTileShapes), [factors] "r"(factors.data()),                        \
          [sums] "r"(sums.data()), [row] "r"(std::int64_t{64})                             \
        : "cc", "memory");                                                                 \
  }

SINKWELL_TILES(amx_bf16, "tdpbf16ps")
SINKWELL_TILES(amx_int8, "tdpbssd")
// clang-format on

/// Clang 14 cannot ask for it by name.
bool has_avx_vnni() {
  constexpr unsigned kAvxVnni = 1U << 4;
  std::array<unsigned, 4> words{};
  __get_cpuid_count(7, 1, words.data(), &words[1], &words[2], &words[3]);
  return (words[0] & kAvxVnni) != 0;
}

#elif defined(__aarch64__)

#define SINKWELL_24 "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23"

// `opcode` is the instruction with registers 0, since older assemblers refuse the mnemonics of
// extensions. The factors are in registers 30 and 31, and \r is a chain's accumulator.
// clang-format off
#define SINKWELL_LOOP(name, opcode)                                                           \
  void name(const Factors& factors, std::int64_t rounds, Sums& sums) {                        \
    sums = {};                                                                                \
    asm volatile(                                                                             \
        "ldr q30, [%[factors]]\nldr q31, [%[factors], #64]\n"                                 \
        SINKWELL_EACH(SINKWELL_24, "ldr q\\r, [%[sums], #64*\\r]")                            \
        "1:\n"                                                                                \
        SINKWELL_EACH(SINKWELL_24, ".inst " opcode " + (31 << 16) + (30 << 5) + \\r")         \
        "subs %[rounds], %[rounds], #1\nb.ne 1b\n"                                            \
        SINKWELL_EACH(SINKWELL_24, "str q\\r, [%[sums], #64*\\r]")                            \
        : [rounds] "+r"(rounds)                                                               \
        : [factors] "r"(factors.data()), [sums] "r"(sums.data())                              \
        : "cc", "memory", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10",  \
          "v11", "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20", "v21", "v22", \
          "v23", "v30", "v31");                                                               \
  }

SINKWELL_LOOP(neon_fmla, "0x4e20cc00")
SINKWELL_LOOP(neon_sdot, "0x4e809400")
SINKWELL_LOOP(neon_bfdot, "0x6e40fc00")
// clang-format on

struct ArmExtensions {
  bool dot = false;
  bool bf16 = false;
};

ArmExtensions arm_extensions() {
#ifdef __linux__
  constexpr unsigned long kDot = 1UL << 20;   // HWCAP_ASIMDDP
  constexpr unsigned long kBf16 = 1UL << 14;  // HWCAP2_BF16
  return {(getauxval(AT_HWCAP) & kDot) != 0, (getauxval(AT_HWCAP2) & kBf16) != 0};
#else
  return {};
#endif
}

#endif
// NOLINTEND(portability-no-assembler, bugprone-macro-parentheses)

}  // namespace

std::vector<Peak> available_peaks() {
  std::vector<Peak> peaks;
  [[maybe_unused]] const auto add = [&](bool runs, std::string_view name, std::string_view factors,
                                        std::int64_t chains, std::int64_t products, auto* loop) {
    if (runs) peaks.push_back({name, factors, 2 * chains * products, loop});
  };
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw");
  const bool bf16 = avx512 && __builtin_cpu_supports("avx512bf16");
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  add(true, "SSE multiply and add", "f32", 12, 4, sse);
  add(avx2, "AVX2 FMA", "f32", 14, 8, avx2_fma);
  add(avx512, "AVX-512 FMA", "f32", 14, 16, avx512_fma);
  add(bf16, "AVX-512 bf16 dot", "bf16", 14, 32, avx512_bf16);
  add(avx2, "AVX2 vpmaddubsw sequence", "int8", 12, 32, avx2_sequence);
  add(avx512, "AVX-512 vpmaddubsw sequence", "int8", 12, 64, avx512_sequence);
  add(avx2 && has_avx_vnni(), "AVX-VNNI int8 dot", "int8", 14, 32, avx_vnni);
  add(vnni, "AVX-512 VNNI int8 dot", "int8", 14, 64, avx512_vnni);
  if (cpu::may_use_tiles()) {
    // Four tiles of 16 x 16 sums, each of which gains the products of two rows of 64 bytes.
    constexpr std::int64_t kSums = std::int64_t{4} * 16 * 16;
    peaks.push_back({"AMX bf16 tiles", "bf16", 2 * kSums * 32, amx_bf16, true});
    peaks.push_back({"AMX int8 tiles", "int8", 2 * kSums * 64, amx_int8, true});
  }
#elif defined(__aarch64__)
  const ArmExtensions extensions = arm_extensions();
  add(true, "NEON FMA", "f32", 24, 4, neon_fmla);
  add(extensions.bf16, "NEON bf16 dot", "bf16", 24, 8, neon_bfdot);
  add(extensions.dot, "NEON int8 dot", "int8", 24, 16, neon_sdot);
#endif
  return peaks;
}

}  // namespace sinkwell::bench
