#pragma once

// The thin vector type. The headers of this folder are compiled once for each instruction set, and
// include nothing from outside it: see isa/target.h.
//
// After this header an instruction set defines its primitives:
//   kMaxRows, kAccumulators   the shape of a product's block of registers
//   madd(a, b, c)             a * b + c
//   add_product(sum, a, b)    the same, for the sums of a register block
//   max(a, b)                 b if either is NaN
//   any_greater(a, b)
//   widen_f16, narrow_f16     rounding to nearest even
//   nearest(x)                integers, rounding to even. Anything, for what is not small
//   narrow_to_bytes(four)     four vectors of integers that fit a byte, in order
//   lanes_of(condition)       bit i is set if lane i is
//   high_halves(words)        with the low half of each cleared
//   extend(halves)            words with these low halves
//   load_quads(rows, offset)  128-bit part i comes from rows[4 * i] + offset
namespace sinkwell::cpu::SINKWELL_ISA {

constexpr int kLanes = SINKWELL_LANES;

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Words = std::uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = std::uint16_t __attribute__((vector_size(2 * kLanes)));
using Bytes = std::uint8_t __attribute__((vector_size(kLanes)));
/// A whole vector as twice as many lanes.
using Shorts = std::uint16_t __attribute__((vector_size(4 * kLanes)));
using SignedShorts = std::int16_t __attribute__((vector_size(4 * kLanes)));
/// And as four times as many.
using Octets = std::uint8_t __attribute__((vector_size(4 * kLanes)));
using SignedOctets = std::int8_t __attribute__((vector_size(4 * kLanes)));

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNotANumber = std::numeric_limits<float>::quiet_NaN();

/// Added to a small number, this leaves the nearest integer in the low bits, in two's complement.
constexpr float kRounder = 0x1.8p23F;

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

/// The bits of one word in every lane.
template <class Vector>
SINKWELL_INLINE Vector spread(const float* word) {
  return as<Vector>(Words{} + load<std::uint32_t>(word));
}

/// first, first + 1, ...
SINKWELL_INLINE Floats count_from(float first) {
  static constexpr std::array<float, 16> kCounts{0, 1, 2,  3,  4,  5,  6,  7,
                                                 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kCounts.data()) + first;
}

SINKWELL_INLINE Floats abs(Floats floats) { return as<Floats>(as<Words>(floats) & 0x7fffffffU); }

template <int (*Source)(int), class Vector, int... Lanes>
SINKWELL_INLINE Vector shuffle_lanes(Vector a, Vector b, std::integer_sequence<int, Lanes...>) {
  return __builtin_shufflevector(a, b, Source(Lanes)...);
}

/// Lane i is lane Source(i) of `a` followed by `b`.
template <int (*Source)(int), class Vector>
SINKWELL_INLINE Vector shuffle(Vector a, Vector b) {
  return shuffle_lanes<Source>(a, b, std::make_integer_sequence<int, sizeof a / sizeof a[0]>());
}

template <int Which, int... Lanes>
SINKWELL_INLINE Halves half_of(Shorts shorts, std::integer_sequence<int, Lanes...> /*lanes*/) {
  return __builtin_shufflevector(shorts, shorts, (Which * kLanes + Lanes)...);
}

/// The first half of a vector's lanes, or with 1 the second.
template <int Which>
SINKWELL_INLINE Halves half_of(Shorts shorts) {
  return half_of<Which>(shorts, std::make_integer_sequence<int, kLanes>());
}

constexpr int evens(int lane) { return 2 * lane; }

/// For `shuffle`: each lane swaps with the one that is Step away.
template <int Step>
constexpr int across(int lane) {
  return lane ^ Step;
}

struct Sum {
  template <class Vector>
  static SINKWELL_INLINE Vector of(Vector a, Vector b) {
    return a + b;
  }
};

struct Greater {
  template <class Vector>
  static SINKWELL_INLINE Vector of(Vector a, Vector b) {
    return a > b ? a : b;
  }
};

/// Joins the lanes that are `Least` or more apart. By default, every lane gets the result of all.
template <class Join, int Least = 1, int Step = kLanes / 2, class Vector>
SINKWELL_INLINE Vector across_lanes(Vector x) {
  if constexpr (Step < Least) {
    return x;
  } else {
    return across_lanes<Join, Least, Step / 2>(Join::of(x, shuffle<across<Step>>(x, x)));
  }
}

template <class Vector>
SINKWELL_INLINE auto sum_of_lanes(Vector x) {
  return +across_lanes<Sum>(x)[0];
}

/// An instruction set may specialise it, with `fraction_of(x)`, which is x - floor(x), and
/// `scale(y, x, least)`, which is y * 2^floor(x), or 0 where x < least.
template <class Vector>
struct Scaler {
  static constexpr bool kExists = false;
};

/// For `shuffle`: lanes whose number has the bit Step come from `b`.
template <int Step>
constexpr int by_bit(int lane) {
  return lane + ((lane & Step) == 0 ? 0 : kLanes);
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
