#pragma once

#include "kernels/cpu/generic/integer_arithmetic.h"
#include "kernels/cpu/generic/lookahead.h"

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
  static SINKWELL_INLINE void multiply(const Product& product, Index strip) {
    float* sums = product.sums + strip * kStrip;
    const Index first = strip * product.strip_bytes;
    if constexpr (std::is_same_v<Lanes, Floats>) {
      multiply_floats(product, first, sums);
    } else {
      multiply_integers(product, first, sums);
    }
  }

 private:
  static constexpr int kPerStrip = kStrip / kLanes;
  static constexpr int kVectors = Strips * kPerStrip;
  static constexpr Index kGroup = rows_per_group(Arithmetic::kStorage);
  static constexpr Index kVectorBytes = kLanes * kGroup * element_bits(Arithmetic::kStorage) / 8;
  using Lanes = typename Arithmetic::Lanes;
  using Sums = std::array<Lanes, std::size_t{Rows} * kVectors>;

  static SINKWELL_INLINE Index offset(const Product& product, Index i) {
    return i / kVectors * product.sums_stride + i % kVectors * kLanes;
  }

  static SINKWELL_INLINE Range groups_touched(const Product& product) {
    return {product.depth.begin / kGroup, ceil_div(product.depth.end, kGroup)};
  }

  static SINKWELL_INLINE void multiply_floats(const Product& product, Index first, float* sums) {
    Sums block;
    SINKWELL_UNROLL
    for (int i = 0; i < Rows * kVectors; ++i) {
      block[i] = product.accumulate ? load(sums + offset(product, i)) : Floats{};
    }
    Lookahead lookahead = product.lookahead.after(first);
    if constexpr (Arithmetic::kStorage == Storage::bf16) {
      const auto [begin, end] = product.depth;
      if (begin % 2 != 0) add(block, product, first, begin / 2, Words{} + 0xffff0000U);
      add_groups(block, product, first, {ceil_div(begin, 2), end / 2}, lookahead);
      if (end % 2 != 0) add(block, product, first, end / 2, Words{} + 0x0000ffffU);
    } else {
      add_groups(block, product, first, groups_touched(product), lookahead);
    }
    SINKWELL_UNROLL
    for (int i = 0; i < Rows * kVectors; ++i) store(sums + offset(product, i), block[i]);
  }

  static SINKWELL_INLINE RowScale scale_of_row(const Product& product, Index row) {
    return load<RowScale>(product.left + (row + 1) * product.left_stride - 2);
  }

  static SINKWELL_INLINE void multiply_integers(const Product& product, Index first, float* sums) {
    Sums block;
    SINKWELL_UNROLL
    for (int i = 0; i < Rows * kVectors; ++i) {
      block[i] = Words{} + scale_of_row(product, i / kVectors).correction;
    }
    Lookahead lookahead = product.lookahead.after(first);
    const Range groups = groups_touched(product);
    if constexpr (constexpr Index kRun = Arithmetic::kGroupsPerRun; kRun > 0) {
      for (Index group = groups.begin; group < groups.end; group += kRun) {
        Sums run{};
        add_groups(run, product, first, {group, std::min(group + kRun, groups.end)}, lookahead);
        SINKWELL_UNROLL
        for (int i = 0; i < Rows * kVectors; ++i) block[i] += Arithmetic::widen(run[i]);
      }
    } else {
      add_groups(block, product, first, groups, lookahead);
    }
    SINKWELL_UNROLL
    for (int i = 0; i < Rows * kVectors; ++i) {
      float* sum = sums + offset(product, i);
      store(sum, madd(Arithmetic::to_floats(block[i]),
                      splat(scale_of_row(product, i / kVectors).largest),
                      product.accumulate ? load(sum) : Floats{}));
    }
  }

  static SINKWELL_INLINE void add_groups(Sums& block, const Product& product, Index first,
                                         Range groups, Lookahead& lookahead) {
    if (!lookahead.is_on()) {
      for (Index group = groups.begin; group < groups.end; ++group) {
        add(block, product, first, group, ~Words{});
      }
      return;
    }
    for (Index group = groups.begin; group < groups.end; ++group) {
      lookahead.fetch<kVectors * kVectorBytes>();
      add(block, product, first, group, ~Words{});
    }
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
        Lanes& sum = block[row * kVectors + vector];
        sum = Arithmetic::multiply_add(
            Arithmetic::left(product.left + row * product.left_stride, group, pass),
            Arithmetic::right(right, pass, keep), sum);
        if constexpr (is_quantised(Arithmetic::kStorage)) settle(sum);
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
