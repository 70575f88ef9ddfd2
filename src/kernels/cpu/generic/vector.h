#pragma once

// The thin vector type. The headers of this folder are compiled once for each instruction set, and
// include nothing from outside it: see isa/target.h.
//
// After this header an instruction set defines its primitives:
//   kMaxRows, kAccumulators   the shape of a product's block of registers
//   madd(a, b, c)             a * b + c
//   max(a, b)                 b if either is NaN
//   any_greater(a, b)
//   widen_f16, narrow_f16     rounding to nearest even
namespace sinkwell::cpu::SINKWELL_ISA {

constexpr int kLanes = SINKWELL_LANES;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Words = std::uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = std::uint16_t __attribute__((vector_size(2 * kLanes)));

/// The same bits as another type.
template <class To, class From>
SINKWELL_INLINE To as(From from) {
  return __builtin_bit_cast(To, from);
}

/// From any address.
template <class Value = Floats>
SINKWELL_INLINE Value load(const void* address) {
  Value value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class Value>
SINKWELL_INLINE void store(void* address, Value value) {
  std::memcpy(address, &value, sizeof value);
}

/// Subtracting zero, unlike adding it, changes no value, so it compiles to a plain broadcast.
SINKWELL_INLINE Floats splat(float value) { return value - Floats{}; }

/// first, first + 1, ...
SINKWELL_INLINE Floats count_from(float first) {
  static constexpr std::array<float, 16> kCounts{0, 1, 2,  3,  4,  5,  6,  7,
                                                 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kCounts.data()) + first;
}

SINKWELL_INLINE Floats widen_bf16(Halves halves) {
  return as<Floats>(__builtin_convertvector(halves, Words) << 16U);
}

/// Rounds to nearest even, and keeps a NaN a NaN.
SINKWELL_INLINE Halves narrow_bf16(Floats floats) {
  const auto bits = as<Words>(floats);
  const Words rounded = bits + 0x7fffU + (bits >> 16U & 1U);
  const Words chosen = (bits & 0x7fffffffU) > 0x7f800000U ? bits | 0x400000U : rounded;
  return __builtin_convertvector(chosen >> 16U, Halves);
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
