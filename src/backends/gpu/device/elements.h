#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "backends/gpu/problem.h"
#include "backends/gpu/shapes.h"
#include "vendor/primitives.h"

// A caller's elements, to and from float32.
namespace sinkwell::gpu {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNotANumber = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kLargestE4m3 = 448;
inline constexpr float kLargestE5m2 = 57344;

struct alignas(kChunkBytes) Chunk {
  std::uint32_t words[4];
};

SINKWELL_DEVICE int lane_index() { return thread_index() & (kWarp - 1); }
SINKWELL_DEVICE int warp_index() {
  return static_cast<int>(static_cast<unsigned>(thread_index()) / kWarp);
}
/// For a kernel in which each warp has a task of its own.
SINKWELL_DEVICE Index task_index() { return Index{block_index().x} * kTaskWarps + warp_index(); }

/// Every lane gets the same bits.
template <class Joiner>
SINKWELL_DEVICE float across_warp(float value, const Joiner& join) {
  SINKWELL_UNROLL
  for (int bit = 1; bit < kWarp; bit *= 2) value = join(value, across_lanes(value, bit));
  return value;
}

SINKWELL_DEVICE float sum_across_warp(float value) {
  return across_warp(value, [](float a, float b) { return a + b; });
}
SINKWELL_DEVICE float most_across_warp(float value) {
  return across_warp(value, [](float a, float b) { return fmaxf(a, b); });
}

template <class Item>
SINKWELL_DEVICE Item* at_address(Index address) {
  return reinterpret_cast<Item*>(address);  // NOLINT(performance-no-int-to-ptr)
}

SINKWELL_DEVICE bool is_finite(float value) { return fabsf(value) < kInfinity; }

/// Of the lower 16 bits.
template <DType Half>
SINKWELL_DEVICE float widen(std::uint32_t bits) {
  return Half == DType::f16 ? widen_f16(bits) : float_of_bits(bits << 16U);
}

/// All ones in each element of the word that is an infinity or a NaN.
SINKWELL_DEVICE std::uint32_t not_finite(DType dtype, std::uint32_t word) {
  if (dtype == DType::f32) return is_finite(float_of_bits(word)) ? 0 : ~0U;
  const bool f16 = dtype == DType::f16;
  const std::uint32_t exponents = word & (f16 ? 0x7c007c00U : 0x7f807f80U);
  return ((exponents + (f16 ? 0x04000400U : 0x00800080U)) >> 15U & 0x00010001U) * 0xffffU;
}

/// Two fp8 codes, each at the low end of 16 bits, as two halves, exactly. A code that is not finite
/// gives NaN. With its fraction moved into the half's place, a code is off by a power of two, and
/// so is a denormal one.
template <DType Half>
SINKWELL_DEVICE std::uint32_t widen_fp8_pair(DType dtype, std::uint32_t spread) {
  constexpr bool kF16 = Half == DType::f16;
  const bool e4m3 = dtype == DType::fp8_e4m3;
  const std::uint32_t sizes = spread & 0x007f007fU;
  const std::uint32_t shift = (kF16 ? 7U : 4U) + (e4m3 ? 0U : 1U);
  const std::uint32_t power = kF16 ? (e4m3 ? 0x5c00U : 0x3c00U) : (e4m3 ? 0x7b80U : 0x7780U);
  const std::uint32_t beyond = (sizes + (e4m3 ? 0x00010001U : 0x00040004U)) & 0x00800080U;
  const std::uint32_t halves = sizes << shift | (spread & 0x00800080U) << 8U | beyond * 0xffU;
  return multiply_pairs<Half>(halves | beyond >> 1U, power * 0x10001U);
}

/// Rounds to nearest even, saturates at `largest`, and keeps a NaN a NaN.
template <unsigned FractionBits>
SINKWELL_DEVICE std::uint8_t round_to_fp8(float value, float largest) {
  constexpr unsigned kBias = (1U << (6 - FractionBits)) - 1;
  constexpr unsigned kDropped = 23 - FractionBits;
  constexpr float kSmallestNormal = 2.0F / (1U << kBias);
  if (value != value) return 0x7f;
  const float size = fminf(fabsf(value), largest);
  const std::uint32_t bits = bits_of(size) - ((127 - kBias) << 23U);
  // Floats of the sum's size are as far apart as fp8's denormals, so the sum rounds to one.
  const std::uint32_t code =
      size < kSmallestNormal
          ? bits_of(size + kSmallestNormal * (1U << kDropped)) & 0x7fU
          : (bits + (1U << (kDropped - 1)) - 1 + (bits >> kDropped & 1U)) >> kDropped;
  return static_cast<std::uint8_t>(code | (bits_of(value) >> 24U & 0x80U));
}

/// From f32, f16 or bf16.
SINKWELL_DEVICE float load_as(DType dtype, const void* data, Index index) {
  if (dtype == DType::f32) return static_cast<const float*>(data)[index];
  const std::uint32_t bits = static_cast<const std::uint16_t*>(data)[index];
  return dtype == DType::f16 ? widen<DType::f16>(bits) : widen<DType::bf16>(bits);
}

SINKWELL_DEVICE std::uint32_t pack_as(DType half, float low, float high) {
  return half == DType::f16 ? pack<DType::f16>(low, high) : pack<DType::bf16>(low, high);
}

SINKWELL_DEVICE void store_as(DType dtype, void* data, Index index, float value) {
  if (dtype == DType::f32) {
    static_cast<float*>(data)[index] = value;
  } else {
    static_cast<std::uint16_t*>(data)[index] = static_cast<std::uint16_t>(pack_as(dtype, value, 0));
  }
}

/// The same two for keys and values, which may also be fp8.
SINKWELL_DEVICE float load_element(DType dtype, const void* data, Index index) {
  if (value_bytes(dtype) > 1) return load_as(dtype, data, index);
  return widen_f16(
      widen_fp8_pair<DType::f16>(dtype, static_cast<const std::uint8_t*>(data)[index]));
}

SINKWELL_DEVICE void store_element(DType dtype, void* data, Index index, float value) {
  if (value_bytes(dtype) > 1) return store_as(dtype, data, index, value);
  static_cast<std::uint8_t*>(data)[index] = dtype == DType::fp8_e4m3
                                                ? round_to_fp8<3>(value, kLargestE4m3)
                                                : round_to_fp8<2>(value, kLargestE5m2);
}

SINKWELL_DEVICE float at(const Matrix& matrix, Index row, Index column) {
  return load_as(matrix.dtype, matrix.data, row * matrix.strides[0] + column * matrix.strides[1]);
}

/// 1 if it is not given.
SINKWELL_DEVICE float factor_at(const Matrix& factors, Index row, Index column) {
  return factors.data == nullptr ? 1 : at(factors, row, column);
}

/// The index of a head's first element.
template <class Void>
SINKWELL_DEVICE Index head_of(const BasicTensor<Void>& tensor, Index token, Index head) {
  return token * tensor.strides[0] + head * tensor.strides[1];
}

}  // namespace sinkwell::gpu
