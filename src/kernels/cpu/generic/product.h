#pragma once

#include "kernels/cpu/generic/integer_arithmetic.h"
#include "kernels/cpu/generic/lookahead.h"

// Both products of attention, queries x keys and weights x values, are this one loop. Each sum
// takes its terms in the order of the panel's rows, so the shape of the register block never
// changes a bit.
namespace sinkwell::cpu::SINKWELL_ISA {

/// sums[rows, strips] (+)= left[rows, depth] x right[depth, strips], for up to kMaxRows rows.
struct Product {
  /// Rows of `left_floats`, packed, and kRowFloats apart.
  const float* left;
  Index left_floats;
  const std::byte* right;
  Index strip_bytes;
  float* sums;
  Index sums_stride;
  /// Panel rows outside this range have no effect, whatever they hold. Quantised codes are always
  /// finite, so there it is enough that `left` is zero outside it.
  Range depth;
  Range strips;
  /// Add to the sums, or start them from zero.
  bool accumulate;
};

template <class Arithmetic, int Rows, int Strips>
class RegisterBlock {
 public:
  static SINKWELL_INLINE void multiply(const Product& product, Index strip, Lookahead& lookahead) {
    float* sums = product.sums + strip * kStrip;
    const Index first = strip * product.strip_bytes;
    const auto [begin, end] = product.depth;
    const auto group = static_cast<Index>(static_cast<std::size_t>(begin) / kGroup);
    Cursor at{.left = product.left + group * Arithmetic::kPasses,
              .right = product.right + first + group * kGroupBytes,
              .strip_bytes = product.strip_bytes,
              .lookahead = lookahead};
    Sums block;
    start(block, product, sums);
    if constexpr (Arithmetic::kStorage == Storage::bf16) {
      if (begin % 2 != 0) add_group(block, at, Words{} + 0xffff0000U);
      add_groups(block, at, (end >> 1) - ((begin + 1) >> 1));
      if (end % 2 != 0) add_group(block, at, Words{} + 0x0000ffffU);
    } else {
      add_groups(block, at, ceil_div(end, kGroup) - group);
    }
    finish(block, product, sums);
  }

 private:
  using Lanes = typename Arithmetic::Lanes;
  static constexpr bool kInIntegers = !std::is_same_v<Lanes, Floats>;
  static constexpr int kPerStrip = kStrip / kLanes;
  static constexpr int kVectors = Strips * kPerStrip;
  static constexpr Index kGroup = rows_per_group(Arithmetic::kStorage);
  static constexpr Index kGroupBytes = kStrip * kGroup * element_bits(Arithmetic::kStorage) / 8;
  /// The loop is unrolled to read one run's worth of bytes.
  static constexpr Index kUnrolled = kRunBytes / (Strips * kGroupBytes);
  using Sums = std::array<Lanes, std::size_t{Rows} * kVectors>;

  struct Cursor {
    const float* left;
    const std::byte* right;
    Index strip_bytes;
    Lookahead& lookahead;
  };

  static SINKWELL_INLINE float* sum_of(const Product& product, float* sums, Index i) {
    return sums + i / kVectors * product.sums_stride + i % kVectors * kLanes;
  }

  static SINKWELL_INLINE const float* end_of_row(const Product& product, Index i) {
    return product.left + i / kVectors * kRowFloats + product.left_floats;
  }

  static SINKWELL_INLINE void start(Sums& block, const Product& product, float* sums) {
    SINKWELL_UNROLL
    for (int i = 0; i < Rows * kVectors; ++i) {
      if constexpr (kInIntegers) {
        block[i] = Arithmetic::correction(end_of_row(product, i));
      } else {
        block[i] = product.accumulate ? load(sum_of(product, sums, i)) : Floats{};
      }
    }
  }

  static SINKWELL_INLINE void finish(const Sums& block, const Product& product, float* sums) {
    SINKWELL_UNROLL
    for (int i = 0; i < Rows * kVectors; ++i) {
      float* sum = sum_of(product, sums, i);
      if constexpr (kInIntegers) {
        const Floats largest = Arithmetic::largest(end_of_row(product, i));
        const Floats own = Arithmetic::to_floats(block[i]);
        store(sum, product.accumulate ? madd(own, largest, load(sum)) : own * largest);
      } else {
        store(sum, block[i]);
      }
    }
  }

  static SINKWELL_INLINE void add_groups(Sums& block, Cursor& at, Index count) {
    for (; count >= kUnrolled; count -= kUnrolled) {
      at.lookahead.fetch();
      add_run<kUnrolled>(block, at);
    }
    if constexpr (kUnrolled > 1) {
      for (; count > 0; --count) add_run<1>(block, at);
    }
  }

  template <Index Groups>
  static SINKWELL_INLINE void add_run(Sums& block, Cursor& at) {
    if constexpr (requires { Arithmetic::widen(Lanes{}); }) {
      Sums run;
      SINKWELL_UNROLL
      for (Lanes& sum : run) sum = Lanes{};
      SINKWELL_UNROLL
      for (Index group = 0; group < Groups; ++group) add_group(run, at, ~Words{});
      SINKWELL_UNROLL
      for (int i = 0; i < Rows * kVectors; ++i) block[i] += Arithmetic::widen(run[i]);
    } else {
      SINKWELL_UNROLL
      for (Index group = 0; group < Groups; ++group) add_group(block, at, ~Words{});
    }
  }

  static SINKWELL_INLINE void add_group(Sums& block, Cursor& at, Words keep) {
    SINKWELL_UNROLL
    for (int pass = 0; pass < Arithmetic::kPasses; ++pass) {
      // The shorter side of the block stays in registers while the longer one streams past it.
      SINKWELL_UNROLL
      for (int i = 0; i < Rows * kVectors; ++i) {
        const int row = Rows >= kVectors ? i / kVectors : i % Rows;
        const int vector = Rows >= kVectors ? i % kVectors : i / Rows;
        const std::byte* right = at.right + vector / kPerStrip * at.strip_bytes +
                                 vector % kPerStrip * (kGroupBytes / kPerStrip);
        Lanes& sum = block[row * kVectors + vector];
        sum = Arithmetic::multiply_add(spread<Lanes>(at.left + row * kRowFloats + pass),
                                       Arithmetic::right(right, pass, keep), sum);
      }
    }
    at.left += Arithmetic::kPasses;
    at.right += kGroupBytes;
  }
};

/// As many strips at a time as there are registers for, and what remains in halves of that.
template <class Arithmetic, int Rows, int Strips = 4>
void multiply_strips(const Product& given, Index strip, Lookahead& lookahead) {
  if constexpr (kStrip / kLanes * Strips * Rows <= kAccumulators) {
    // Copies, which stores to the sums cannot be taken to change.
    const Product product = given;
    Lookahead own = lookahead;
    for (; strip + Strips <= product.strips.end; strip += Strips) {
      RegisterBlock<Arithmetic, Rows, Strips>::multiply(product, strip, own);
    }
    lookahead = own;
  }
  if constexpr (Strips > 1) {
    if (strip < given.strips.end)
      multiply_strips<Arithmetic, Rows, Strips / 2>(given, strip, lookahead);
  }
}

/// Calls `fetch` once for each kRunBytes of the panel.
template <class Arithmetic, int Rows = kMaxRows>
void multiply(const Product& product, Index rows, Lookahead& lookahead) {
  if (rows == Rows) {
    multiply_strips<Arithmetic, Rows>(product, product.strips.begin, lookahead);
  } else if constexpr (Rows > 1) {
    multiply<Arithmetic, Rows - 1>(product, rows, lookahead);
  }
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
