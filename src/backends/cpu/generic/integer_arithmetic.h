#pragma once

#include "backends/cpu/generic/functions.h"
#include "backends/cpu/generic/quantising.h"
#include "backends/cpu/generic/transposing.h"

// The arithmetics for integer panels: see arithmetic.h. A row of queries or weights is itself
// quantised, so sums are exact until they are scaled. An instruction set supplies `Dot`:
//   Left             the type of the left codes: 8 or 16 bits, signed
//   add(sum, a, b)   adds to each word of `sum` the products of the elements of a word of `a`
//                    (left) and of `b` (stored, and as wide as `Left`)
//   kSignedRight     whether it takes `b` as signed
//   widen(sum)       only if `add` keeps sums of 16 bits: takes them out, after 8 adds of nibbles
namespace sinkwell::cpu::SINKWELL_ISA {

constexpr int middle_swapped(int lane) { return lane / 4 * 4 + lane % 2 * 2 + lane % 4 / 2; }

template <Storage S, class Dot>
struct Integers {
  using Lanes = Words;
  static constexpr Storage kStorage = S;
  static constexpr bool kWide = sizeof(typename Dot::Left) == 2;
  static constexpr unsigned kBits = element_bits(S);
  static constexpr int kPasses = kWide ? 2 : 8 / kBits;
  static constexpr Precision kPrecision = Precision::rough;
  static_assert(kBits == 8 || !kWide);

  /// The largest left code. With 14 bits, a sum of 1,024 products still fits a word.
  static constexpr float kLimit = kWide ? 16383 : 127;
  static constexpr std::uint32_t kHalf = 1U << (kBits - 1);
  static constexpr bool kFlipped = kBits == 8 && Dot::kSignedRight;

  static SINKWELL_INLINE Words right(const std::byte* group, int pass, Words /*keep*/) {
    const auto codes = load<Shorts>(group);
    if constexpr (kBits < 8) {
      constexpr std::uint16_t kLowCodes = 0x0101U * mask_of_row(S, 0);
      return as<Words>((pass == 0 ? codes : codes >> pass * kBits) & kLowCodes);
    } else if constexpr (kWide) {
      return as<Words>(pass == 0 ? codes & 0xffU : codes >> 8U);
    } else {
      return as<Words>(kFlipped ? codes ^ 0x8080U : codes);
    }
  }

  static SINKWELL_INLINE Words multiply_add(Words a, Words b, Words sum) {
    return Dot::add(sum, a, b);
  }

  static SINKWELL_INLINE Words widen(Words run)
    requires requires { Dot::widen(run); }
  {
    static_assert(kRunBytes / kCacheLine * kPasses * mask_of_row(S, 0) <= Index{8} * 15);
    return Dot::widen(run);
  }

  /// A packed row ends with two words: what cancels the stored codes' offset in each sum, and the
  /// size that a share of 1 stands for.
  static SINKWELL_INLINE Words first_sum(const float* end, bool accumulate) {
    return spread<Words>(end - 2) +
           (Words{} + (accumulate && !kWide ? as<std::uint32_t>(kShareBias) : 0));
  }

  /// Takes one row's `sums`, which began with `first_sum`, to where a `Product` wants them.
  template <std::size_t N>
  static SINKWELL_INLINE void put_sums(const std::array<Words, N>& sums, const float* end,
                                       bool accumulate, const float* column_scales, float* to) {
    if (!accumulate) {
      SINKWELL_UNROLL
      for (std::size_t i = 0; i < N; ++i) store(to + i * kLanes, to_floats(sums[i]));
      return;
    }
    std::array<Floats, N> shares;
    SINKWELL_UNROLL
    for (std::size_t i = 0; i < N; ++i) shares[i] = to_shares(sums[i]);
    if (column_scales != nullptr) {
      SINKWELL_UNROLL
      for (std::size_t i = 0; i < N; ++i) shares[i] *= load(column_scales + i * kLanes);
    }
    const Floats size = splat(end[-1]);
    SINKWELL_UNROLL
    for (std::size_t i = 0; i < N; ++i) {
      store(to + i * kLanes, madd(shares[i], size, load(to + i * kLanes)));
    }
  }

  /// `floats` is a multiple of four vectors.
  static SINKWELL_INLINE double pack(float* row, Index floats) {
    pack_rows(row, floats, 1);
    return row[floats - 1] / double{kWhole};
  }

  static SINKWELL_INLINE void pack_weights(float* first, Index rows) {
    for (Index row = 0; row < rows; row += 4) {
      pack_rows(first + row * kScoresStride, kPageTokens, rows - row);
    }
  }

  /// Up to four rows, kScoresStride apart, which share the work across lanes.
  static SINKWELL_INLINE void pack_rows(float* first, Index floats, Index rows) {
    std::array<Ints, 4> largest;
    SINKWELL_UNROLL
    for (Index row = 0; row < 4; ++row) {
      largest[row] =
          row < rows ? largest_of(first + row * kScoresStride, floats) : as<Ints>(splat(1));
    }
    auto sizes = as<Floats>(across_lanes_of_four<Greater>(largest));
    Floats factors = kLimit / sizes;
    if (any_greater(splat(1 / kBoost), sizes)) [[unlikely]] {
      factors = factors_for_tiny(first, floats, sizes);
    }
    Totals totals;
    SINKWELL_UNROLL
    for (Index row = 0; row < 4; ++row) {
      if (row < rows) put_codes(first + row * kScoresStride, floats, factors[row], totals, row);
    }
    // Many small weights beside a large one all round to 0. Keeping the row's total size keeps the
    // weights adding up to one.
    if constexpr (!kWide) {
      const Floats kept = to_floats(across_lanes_of_four<Sum>(totals.kept));
      sizes = sizes == 0 ? sizes : sizes * (across_lanes_of_four<Sum>(totals.given) / kept);
    }
    const Words corrections = kFlipped ? Words{} : across_lanes_of_four<Sum>(totals.codes) * -kHalf;
    const auto ends = as<std::array<std::array<std::uint64_t, kLanes / 2>, 2>>(
        interleave<4>(corrections, as<Words>(sizes * ((kLimit + 1) / kLimit))));
    SINKWELL_UNROLL
    for (Index row = 0; row < 4; ++row) {
      if (row < rows) store(first + row * kScoresStride + floats - 2, ends[row / 2][row % 2]);
    }
  }

 private:
  static constexpr float kWhole = (kLimit + 1) * kHalf;
  static constexpr float kShareBias = kRounder / kWhole;

  static SINKWELL_INLINE Floats to_floats(Words sum) {
    return __builtin_convertvector(as<Ints>(sum), Floats);
  }

  /// A sum of at most a page's products, over kWhole. With bytes it fits a float's fraction, where
  /// `first_sum` has put it, so that one subtraction converts and divides it.
  static SINKWELL_INLINE Floats to_shares(Words sum) {
    return kWide ? to_floats(sum) * (1 / kWhole) : as<Floats>(sum) - kShareBias;
  }

  /// Of a row, lane by lane: its codes, their sizes, and those sizes before rounding.
  struct Totals {
    std::array<Words, 4> codes{};
    std::array<Words, 4> kept{};
    std::array<Floats, 4> given{};
  };

  static SINKWELL_INLINE Ints largest_of(const float* row, Index floats) {
    Largest finder;
    for (Index first = 0; first < floats; first += Index{4} * kLanes) {
      SINKWELL_UNROLL
      for (Index i = 0; i < 4; ++i) finder.take(abs(load(row + first + i * kLanes)));
    }
    return finder.in_each_lane();
  }

  [[gnu::noinline]] static Floats factors_for_tiny(float* first, Index floats, Floats sizes) {
    Floats factors{};
    for (Index row = 0; row < 4; ++row) {
      factors[row] = factor_to(kLimit, sizes[row], first + row * kScoresStride, floats);
    }
    return factors;
  }

  static SINKWELL_INLINE void put_codes(float* row, Index floats, float factor, Totals& totals,
                                        Index index) {
    for (Index first = 0; first < floats; first += Index{4} * kLanes) {
      std::array<Ints, 4> codes;
      SINKWELL_UNROLL
      for (Index i = 0; i < 4; ++i) {
        const Floats exact = load(row + first + i * kLanes) * factor;
        codes[i] = nearest(exact);
        totals.given[index] += abs(exact);
      }
      if constexpr (kWide) {
        // In the order in which the passes take them.
        SINKWELL_UNROLL
        for (Index i = 0; i < 2; ++i) {
          const Shorts two = shuffle<evens>(as<Shorts>(codes[2 * i]), as<Shorts>(codes[2 * i + 1]));
          store(row + first / 2 + i * kLanes, shuffle<middle_swapped>(two, two));
          totals.codes[index] =
              Dot::add(totals.codes[index], as<Words>(two), Words{} + 0x00010001U);
        }
      } else {
        const SignedOctets bytes = narrow_to_bytes(codes);
        store(row + first / 4, bytes);
        totals.codes[index] += sums_of_four(bytes);
        // A NaN gives -128, which only unsigned arithmetic may negate.
        totals.kept[index] +=
            sums_of_four(bytes < 0 ? as<SignedOctets>(-as<Octets>(bytes)) : bytes);
      }
    }
  }

  static SINKWELL_INLINE Words sums_of_four(SignedOctets bytes) {
    const Words sums = Dot::add(Words{}, as<Words>(bytes), Words{} + 0x01010101U);
    if constexpr (requires { Dot::widen(sums); }) return Dot::widen(sums);
    return sums;
  }
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
