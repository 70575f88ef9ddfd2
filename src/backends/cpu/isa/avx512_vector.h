#pragma once

// The primitives of the AVX-512 kernels.
#define SINKWELL_LANES 16
#include "backends/cpu/generic/vector.h"

namespace sinkwell::cpu::SINKWELL_ISA {

// 6 rows x 4 vectors: 24 of the 32 registers hold sums, and each key vector is loaded once for six
// products.
constexpr int kMaxRows = 6;
constexpr int kAccumulators = 24;

// A full mask compiles to the plain instruction, whose own intrinsic GCC 12 warns about.
constexpr __mmask16 kAllLanes = 0xffff;

SINKWELL_INLINE Floats madd(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
SINKWELL_INLINE Floats max(Floats a, Floats b) { return _mm512_maskz_max_ps(kAllLanes, a, b); }

SINKWELL_INLINE Floats add_product(Floats sum, Floats a, Floats b) { return madd(a, b, sum); }

SINKWELL_INLINE Words add_words(Words sum, Words x) { return sum + x; }
SINKWELL_INLINE Words add_shorts(Words sum, Shorts x) { return as<Words>(as<Shorts>(sum) + x); }
SINKWELL_INLINE Words high_halves(Words words) { return words & 0xffff0000U; }

SINKWELL_INLINE bool any_greater(Floats a, Floats b) {
  return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ) != 0;
}

SINKWELL_INLINE Floats widen_f16(Halves halves) {
  return _mm512_maskz_cvtph_ps(kAllLanes, as<__m256i>(halves));
}

SINKWELL_INLINE Halves narrow_f16(Floats floats) {
  return as<Halves>(_mm512_maskz_cvtps_ph(kAllLanes, floats, _MM_FROUND_TO_NEAREST_INT));
}

template <>
struct Scaler<Floats> {
  static constexpr bool kExists = true;

  static SINKWELL_INLINE Floats fraction_of(Floats x) {
    return _mm512_maskz_reduce_ps(kAllLanes, x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  }

  static SINKWELL_INLINE Floats scale(Floats y, Floats x, float least) {
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat(least), _CMP_NLT_UQ), y, x);
  }
};

SINKWELL_INLINE Ints nearest(Floats x) { return as<Ints>(_mm512_maskz_cvtps_epi32(kAllLanes, x)); }

constexpr int from_each_part(int lane) { return lane % 4 * 4 + lane / 4; }

SINKWELL_INLINE SignedOctets narrow_to_bytes(const std::array<Ints, 4>& four) {
  const auto mixed =
      as<Words>(_mm512_packs_epi16(_mm512_packs_epi32(as<__m512i>(four[0]), as<__m512i>(four[1])),
                                   _mm512_packs_epi32(as<__m512i>(four[2]), as<__m512i>(four[3]))));
  return as<SignedOctets>(shuffle<from_each_part>(mixed, mixed));
}

SINKWELL_INLINE unsigned lanes_of(Ints condition) {
  return _mm512_movepi32_mask(as<__m512i>(condition));
}

SINKWELL_INLINE Words extend(Halves halves) {
  return as<Words>(_mm512_maskz_cvtepu16_epi32(kAllLanes, as<__m256i>(halves)));
}

SINKWELL_INLINE Words load_quads(const std::byte* const* rows, Index offset) {
  __m512 quads = _mm512_maskz_broadcast_f32x4(kAllLanes, load<__m128>(rows[0] + offset));
  quads = _mm512_mask_broadcast_f32x4(quads, 0x00f0, load<__m128>(rows[4] + offset));
  quads = _mm512_mask_broadcast_f32x4(quads, 0x0f00, load<__m128>(rows[8] + offset));
  return as<Words>(_mm512_mask_broadcast_f32x4(quads, 0xf000, load<__m128>(rows[12] + offset)));
}

SINKWELL_INLINE Words madd_shorts(Words a, Words b) {
  return as<Words>(_mm512_madd_epi16(as<__m512i>(a), as<__m512i>(b)));
}

SINKWELL_INLINE Shorts madd_bytes(Words unsigned_bytes, Words signed_bytes) {
  return as<Shorts>(_mm512_maddubs_epi16(as<__m512i>(unsigned_bytes), as<__m512i>(signed_bytes)));
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
