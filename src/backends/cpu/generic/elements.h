#pragma once

#include "backends/cpu/generic/vector.h"

// A vector of a caller's elements, to and from float32.
namespace sinkwell::cpu::SINKWELL_ISA {

SINKWELL_INLINE Floats widen_bf16(Halves halves) { return as<Floats>(extend(halves) << 16U); }

/// Rounds to nearest even, and keeps a NaN a NaN. The result is in the low half of each word.
SINKWELL_INLINE Words round_to_bf16(Floats floats) {
  const auto bits = as<Words>(floats);
  const Words rounded = bits + 0x7fffU + (bits >> 16U & 1U);
  return (as<Ints>(bits & 0x7fffffffU) > 0x7f800000 ? bits | 0x400000U : rounded) >> 16U;
}

SINKWELL_INLINE Halves narrow_bf16(Floats floats) {
  return __builtin_convertvector(round_to_bf16(floats), Halves);
}

/// e5m2 is the upper half of a float16.
SINKWELL_INLINE Floats widen_e5m2(Bytes bytes) {
  return widen_f16(__builtin_convertvector(bytes, Halves) << 8U);
}

/// In a float16's place, the bits of e4m3 give 2^-8 of its value, denormals included.
SINKWELL_INLINE Floats widen_e4m3(Bytes bytes) {
  const Halves high = __builtin_convertvector(bytes, Halves) << 8U;
  const Halves size = high >> 1U & 0x3f80U;
  return widen_f16((size == 0x3f80U ? Halves{} + 0x7e00U : size) | (high & 0x8000U)) * 256.0F;
}

/// Rounds to nearest even, saturates at `largest`, and keeps a NaN a NaN. The result is in the low
/// byte of each word.
template <unsigned FractionBits>
SINKWELL_INLINE Words round_to_fp8(Floats floats, float largest) {
  constexpr unsigned kBias = (1U << (6 - FractionBits)) - 1;
  constexpr unsigned kDropped = 23 - FractionBits;
  constexpr float kSmallestNormal = 2.0F / (1U << kBias);
  const Floats size = abs(floats);
  const Floats capped = size < largest ? size : splat(largest);
  const auto bits = as<Words>(capped);
  const Words normal =
      (bits - ((127 - kBias) << 23U) + (1U << (kDropped - 1)) - 1 + (bits >> kDropped & 1U)) >>
      kDropped;
  // Floats of this size are as far apart as fp8's denormals, so the sum rounds to one.
  const Words denormal = as<Words>(capped + kSmallestNormal * (1U << kDropped)) & 0x7fU;
  const Words code = capped < kSmallestNormal ? denormal : normal;
  return (size <= kInfinity ? code : Words{} + 0x7fU) | (as<Words>(floats) >> 24U & 0x80U);
}

constexpr float kLargestE4m3 = 448;
constexpr float kLargestE5m2 = 57344;

/// A boolean is read as the term that a mask adds: 0 for true, and -inf for false.
SINKWELL_INLINE Floats load_as(DType dtype, const void* address) {
  if (dtype == DType::f32) return load(address);
  if (dtype == DType::bf16) return widen_bf16(load<Halves>(address));
  if (dtype == DType::f16) return widen_f16(load<Halves>(address));
  const auto bytes = load<Bytes>(address);
  if (dtype == DType::fp8_e4m3) return widen_e4m3(bytes);
  if (dtype == DType::fp8_e5m2) return widen_e5m2(bytes);
  return widen_bf16(as<Halves>(__builtin_convertvector(bytes, Halves) == 0) & 0xff80U);
}

SINKWELL_INLINE void store_as(DType dtype, void* address, Floats floats) {
  if (dtype == DType::f32) {
    store(address, floats);
  } else if (dtype == DType::bf16 || dtype == DType::f16) {
    store(address, dtype == DType::f16 ? narrow_f16(floats) : narrow_bf16(floats));
  } else {
    const Words codes = dtype == DType::fp8_e4m3 ? round_to_fp8<3>(floats, kLargestE4m3)
                                                 : round_to_fp8<2>(floats, kLargestE5m2);
    store(address, __builtin_convertvector(__builtin_convertvector(codes, Halves), Bytes));
  }
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
