#pragma once

// The primitives of the 256-bit x86 kernels.
#define SINKWELL_LANES 8
#include "backends/cpu/generic/vector.h"

namespace sinkwell::cpu::SINKWELL_ISA {

// 6 rows x 2 vectors: 12 of the 16 registers hold sums.
constexpr int kMaxRows = 6;
constexpr int kAccumulators = 12;

SINKWELL_INLINE Floats madd(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

// Left to itself, GCC reorders an unrolled block, moves the sums from register to register, and
// spills some. These keep each sum in its place and in its turn.
SINKWELL_INLINE Floats add_product(Floats sum, Floats a, Floats b) {
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}

SINKWELL_INLINE Words add_words(Words sum, Words x) {
  asm volatile("vpaddd %1, %0, %0" : "+x"(sum) : "x"(x));
  return sum;
}

SINKWELL_INLINE Words add_shorts(Words sum, Shorts x) {
  asm volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(x));
  return sum;
}

/// The mask stays in memory, since a block of 6 rows has no register to spare.
SINKWELL_INLINE Words high_halves(Words words) {
  static constexpr Words kMask = Words{} + 0xffff0000U;
  asm("vpand %1, %0, %0" : "+x"(words) : "m"(kMask));
  return words;
}

SINKWELL_INLINE Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }

SINKWELL_INLINE bool any_greater(Floats a, Floats b) {
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GT_OQ)) != 0;
}

SINKWELL_INLINE Floats widen_f16(Halves halves) { return _mm256_cvtph_ps(as<__m128i>(halves)); }

SINKWELL_INLINE Halves narrow_f16(Floats floats) {
  return as<Halves>(_mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
}

SINKWELL_INLINE Ints nearest(Floats x) { return as<Ints>(_mm256_cvtps_epi32(x)); }

constexpr int from_each_part(int lane) { return lane % 2 * 4 + lane / 2; }

SINKWELL_INLINE SignedOctets narrow_to_bytes(const std::array<Ints, 4>& four) {
  const auto mixed =
      as<Words>(_mm256_packs_epi16(_mm256_packs_epi32(as<__m256i>(four[0]), as<__m256i>(four[1])),
                                   _mm256_packs_epi32(as<__m256i>(four[2]), as<__m256i>(four[3]))));
  return as<SignedOctets>(shuffle<from_each_part>(mixed, mixed));
}

SINKWELL_INLINE Words extend(Halves halves) {
  return as<Words>(_mm256_cvtepu16_epi32(as<__m128i>(halves)));
}

SINKWELL_INLINE unsigned lanes_of(Ints condition) {
  return static_cast<unsigned>(_mm256_movemask_ps(as<__m256>(condition)));
}

SINKWELL_INLINE Words load_quads(const std::byte* const* rows, Index offset) {
  return as<Words>(_mm256_set_m128(load<__m128>(rows[4] + offset), load<__m128>(rows[0] + offset)));
}

SINKWELL_INLINE Words madd_shorts(Words a, Words b) {
  return as<Words>(_mm256_madd_epi16(as<__m256i>(a), as<__m256i>(b)));
}

SINKWELL_INLINE Shorts madd_bytes(Words unsigned_bytes, Words signed_bytes) {
  return as<Shorts>(_mm256_maddubs_epi16(as<__m256i>(unsigned_bytes), as<__m256i>(signed_bytes)));
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
