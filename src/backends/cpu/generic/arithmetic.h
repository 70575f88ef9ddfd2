#pragma once

#include "backends/cpu/generic/elements.h"
#include "backends/cpu/generic/functions.h"

// An arithmetic says how a row of queries or weights (left) meets a stored panel (right):
//   kPasses        multiply-adds for each group of panel rows. Each takes one word of the left row
//   right          the other operand of a pass. `keep` clears the hidden half of a pair of rows
//   multiply_add   into sums of 32 bits
//   pack           turns a row of queries, in place, into those words. Returns the unit of its sums
//   put_weights    unless quantised: packs two vectors of weights, and adds them to `sum`
//   pack_weights   if quantised: packs some rows of weights, in place
//   kPrecision     that of the weights
// Those of this file add in float32. See also integer_arithmetic.h and codings/fp8.h.
namespace sinkwell::cpu::SINKWELL_ISA {

/// Widens stored elements to float32, which is exact, and leaves queries and weights as they are.
template <Storage S>
struct Widened {
  using Lanes = Floats;
  static constexpr Storage kStorage = S;
  static constexpr int kPasses = rows_per_group(S);
  static constexpr Precision kPrecision = Precision::full;

  static SINKWELL_INLINE Floats from_pairs(Words pairs, int pass) {
    return as<Floats>(pass == 0 ? pairs << 16U : high_halves(pairs));
  }

  static SINKWELL_INLINE Floats right(const std::byte* group, int pass, Words keep) {
    if constexpr (kCodec<S>.dtype == DType::f32) {
      return load(group);
    } else if constexpr (kCodec<S>.dtype == DType::f16) {
      return widen_f16(load<Halves>(group));
    } else {
      return from_pairs(load<Words>(group) & keep, pass);
    }
  }

  static SINKWELL_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
    return add_product(sum, a, b);
  }

  static SINKWELL_INLINE double pack(float* /*row*/, Index /*floats*/) { return 1; }

  static SINKWELL_INLINE Floats put_weights(float* row, Index at, Floats low, Floats high,
                                            Floats sum) {
    store(row + at, low);
    store(row + at + kLanes, high);
    return sum + (low + high);
  }
};

using WidenedBf16 = Widened<Storage::bf16>;

/// bf16 panels through a dot instruction, two rows at a time. Queries and weights are rounded to
/// bf16 for it, and packed in pairs into the first half of their rows. `Dot` has `add(sum, a, b)`
/// and `narrow(low, high)`.
template <class Dot>
struct DottedBf16 {
  using Lanes = Floats;
  static constexpr Storage kStorage = Storage::bf16;
  static constexpr int kPasses = 1;
  static constexpr Precision kPrecision = Precision::half;
  static constexpr bool kRoundsWeights = true;

  static SINKWELL_INLINE Floats from_pairs(Words pairs, int /*pass*/) { return as<Floats>(pairs); }

  static SINKWELL_INLINE Floats right(const std::byte* group, int /*pass*/, Words keep) {
    return as<Floats>(load<Words>(group) & keep);
  }

  static SINKWELL_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
    return Dot::add(sum, a, b);
  }

  static SINKWELL_INLINE double pack(float* row, Index floats) {
    for (Index i = 0; i < floats; i += Index{2} * kLanes) {
      store(row + i / 2, Dot::narrow(load(row + i), load(row + i + kLanes)));
    }
    return 1;
  }

  // The sum is of the rounded weights, so that a row's weights still add up to one.
  static SINKWELL_INLINE Floats put_weights(float* row, Index at, Floats low, Floats high,
                                            Floats sum) {
    const Floats packed = Dot::narrow(low, high);
    store(row + at / 2, packed);
    return Dot::add(sum, packed, as<Floats>(Words{} + 0x3f803f80U));
  }
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
