#pragma once

#include "kernels/cpu/generic/lookahead.h"
#include "kernels/cpu/generic/vector.h"

// Both products of attention, queries x keys and weights x values, are this one loop. Each sum
// takes its terms in the order of the panel's rows, so the shape of the register block never
// changes a bit.
namespace sinkwell::cpu::SINKWELL_ISA {

/// sums[rows, strips] (+)= left[rows, depth] x right[depth, strips], for up to kMaxRows rows.
struct Product {
  const float* left;
  Index left_stride;
  const std::byte* right;
  Index strip_bytes;
  /// What to fetch meanwhile, if anything.
  Lookahead lookahead;
  float* sums;
  Index sums_stride;
  /// Panel rows outside this range have no effect, whatever they hold.
  Range depth;
  Range strips;
  /// Add to the sums, or start them from zero.
  bool accumulate;
};

template <class Arithmetic, int Rows, int Strips>
class RegisterBlock {
 public:
  static SINKWELL_INLINE void multiply(const Product& product, Index strip) {
    float* sums = product.sums + strip * kStrip;
    Sums block;
    SINKWELL_UNROLL
    for (int i = 0; i < Rows * kVectors; ++i) {
      block[i] = product.accumulate ? load(sums + offset(product, i)) : Floats{};
    }

    const Index first = strip * product.strip_bytes;
    const auto [begin, end] = product.depth;
    if (begin % kGroup != 0) add(block, product, first, begin / kGroup, Words{} + 0xffff0000U);
    const Range whole{ceil_div(begin, kGroup), end / kGroup};
    if (!product.lookahead.is_on()) {
      for (Index group = whole.begin; group < whole.end; ++group) {
        add(block, product, first, group, ~Words{});
      }
    } else {
      Lookahead lookahead = product.lookahead.after(first);
      for (Index group = whole.begin; group < whole.end; ++group) {
        lookahead.fetch<kVectors * kVectorBytes>();
        add(block, product, first, group, ~Words{});
      }
    }
    if (end % kGroup != 0) add(block, product, first, end / kGroup, Words{} + 0x0000ffffU);

    SINKWELL_UNROLL
    for (int i = 0; i < Rows * kVectors; ++i) store(sums + offset(product, i), block[i]);
  }

 private:
  static constexpr int kPerStrip = kStrip / kLanes;
  static constexpr int kVectors = Strips * kPerStrip;
  static constexpr Index kGroup = rows_per_group(Arithmetic::kStorage);
  static constexpr Index kVectorBytes = kLanes * kGroup * element_bytes(Arithmetic::kStorage);
  using Sums = std::array<Floats, std::size_t{Rows} * kVectors>;

  static SINKWELL_INLINE Index offset(const Product& product, Index i) {
    return i / kVectors * product.sums_stride + i % kVectors * kLanes;
  }

  static SINKWELL_INLINE void add(Sums& block, const Product& product, Index first, Index group,
                                  Words keep) {
    const Index at = first + group * kPerStrip * kVectorBytes;
    SINKWELL_UNROLL
    for (int pass = 0; pass < Arithmetic::kPasses; ++pass) {
      // The shorter side of the block stays in registers while the longer one streams past it.
      SINKWELL_UNROLL
      for (int i = 0; i < Rows * kVectors; ++i) {
        const int row = Rows >= kVectors ? i / kVectors : i % Rows;
        const int vector = Rows >= kVectors ? i % kVectors : i / Rows;
        const std::byte* right = product.right + at + vector / kPerStrip * product.strip_bytes +
                                 vector % kPerStrip * kVectorBytes;
        Floats& sum = block[row * kVectors + vector];
        sum = Arithmetic::multiply_add(
            Arithmetic::left(product.left + row * product.left_stride, group, pass),
            Arithmetic::right(right, pass, keep), sum);
      }
    }
  }
};

/// As many strips at a time as there are registers for, and what remains in halves of that.
template <class Arithmetic, int Rows, int Strips = 4>
void multiply_strips(const Product& given, Index strip) {
  const Product product = given;  // A copy, which stores to the sums cannot be taken to change.
  if constexpr (kStrip / kLanes * Strips * Rows <= kAccumulators) {
    for (; strip + Strips <= product.strips.end; strip += Strips) {
      RegisterBlock<Arithmetic, Rows, Strips>::multiply(product, strip);
    }
  }
  if constexpr (Strips > 1) {
    if (strip < product.strips.end) multiply_strips<Arithmetic, Rows, Strips / 2>(given, strip);
  }
}

template <class Arithmetic, int Rows = kMaxRows>
void multiply(const Product& product, Index rows) {
  if (rows == Rows) {
    multiply_strips<Arithmetic, Rows>(product, product.strips.begin);
  } else if constexpr (Rows > 1) {
    multiply<Arithmetic, Rows - 1>(product, rows);
  }
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
