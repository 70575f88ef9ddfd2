#pragma once

#include "backends/cpu/generic/coding.h"
#include "backends/cpu/generic/elements.h"
#include "backends/cpu/generic/functions.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// A word of fp8 is two pairs of bf16, which go through that type's arithmetic.
template <class Bf16>
struct Fp8As {
  using Lanes = Floats;
  static constexpr Storage kStorage = Storage::fp8;
  static constexpr int kPasses = 2 * Bf16::kPasses;
  static constexpr Precision kPrecision = Precision::rough;

  static SINKWELL_INLINE Floats right(const std::byte* group, int pass, Words /*keep*/) {
    const auto codes = load<Shorts>(group);
    const auto high = as<SignedShorts>(pass < Bf16::kPasses ? codes << 8U : codes);
    // The sign stays, and the exponent gets 0111 in front.
    const Shorts pairs = (as<Shorts>(high >> 4) & 0x87f0U) | 0x3800U;
    return Bf16::from_pairs(as<Words>(pairs), pass % Bf16::kPasses);
  }

  static SINKWELL_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
    return Bf16::multiply_add(a, b, sum);
  }

  static SINKWELL_INLINE double pack(float* row, Index floats) { return Bf16::pack(row, floats); }

  static SINKWELL_INLINE void pack_weights(float* first, Index rows) {
    for (Index row = 0; row < rows; ++row) Bf16::pack(first + row * kScoresStride, kPageTokens);
  }
};

template <>
struct Coding<Storage::fp8> {
  template <class Dots>
  using Arithmetic = Fp8As<typename Dots::Bf16>;

  static constexpr float kUnit = 256;

  static SINKWELL_INLINE float scale_for(float longer, float /*shorter*/) {
    return longer * (kUnit / kLargestE4m3);
  }

  static SINKWELL_INLINE Words encode(Floats x) {
    const Words size = round_to_fp8<3>(max(abs(x), splat(0x1p-6F)), kLargestE4m3);
    return size | (as<Words>(x) >> 24U & 0x80U);
  }

  static SINKWELL_INLINE Floats decode(Words codes) {
    return as<Floats>((codes & 0x80U) << 24U | (codes & 0x7fU) << 20U | 0x38000000U);
  }
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
