#pragma once

#include "kernels/cpu/generic/quantising.h"

// The arithmetics for integer panels: see arithmetic.h. A row of queries or weights is itself
// quantised, so sums are exact until they are scaled. An instruction set supplies `Dot`:
//   Left             the type of the left codes: 8 or 16 bits, signed
//   add(sum, a, b)   adds to each word of `sum` the products of the elements of a word of `a`
//   (left)
//                    and of `b` (stored, and as wide as `Left`)
//   kSignedRight     whether it takes `b` as signed
//   widen(sum)       only if `add` keeps sums of 16 bits: takes them out, after at most 8 adds
namespace sinkwell::cpu::SINKWELL_ISA {

constexpr int evens(int lane) { return 2 * lane; }
constexpr int middle_swapped(int lane) { return lane / 4 * 4 + lane % 2 * 2 + lane % 4 / 2; }

template <Storage S, class Dot>
struct Integers {
  using Lanes = Words;
  static constexpr Storage kStorage = S;
  static constexpr bool kWide = sizeof(typename Dot::Left) == 2;
  static constexpr int kPasses = S == Storage::int4 || kWide ? 2 : 1;
  static_assert(S == Storage::int8 || !kWide);

  /// The largest left code. With 14 bits, a sum of 1,024 products still fits a word.
  static constexpr float kLimit = kWide ? 16383 : 127;
  static constexpr std::uint32_t kHalf = 1U << (element_bits(S) - 1);
  static constexpr bool kFlipped = S == Storage::int8 && Dot::kSignedRight;

  static SINKWELL_INLINE Words right(const std::byte* group, int pass, Words /*keep*/) {
    const auto codes = load<Shorts>(group);
    if constexpr (S == Storage::int4) {
      return as<Words>((pass == 0 ? codes : codes >> 4U) & 0x0f0fU);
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
    static_assert(kRunBytes / kCacheLine * kPasses <= 8);
    return Dot::widen(run);
  }

  /// A packed row ends with two words: what cancels the stored codes' offset in each sum, and the
  /// size that the largest code stands for.
  static SINKWELL_INLINE Words correction(const float* end) { return spread<Words>(end - 2); }
  static SINKWELL_INLINE Floats largest(const float* end) { return splat(end[-1]); }

  /// A corrected sum, in units of the left row's largest element and the stored token's scale.
  static SINKWELL_INLINE Floats to_floats(Words sum) {
    return __builtin_convertvector(as<Ints>(sum), Floats) * (1 / (kLimit * kHalf));
  }

  /// `floats` is a multiple of four vectors.
  static SINKWELL_INLINE void pack(float* row, Index floats) {
    Largest finder;
    for (Index i = 0; i < floats; i += kLanes) finder.take(abs(load(row + i)));
    const float size = finder.value();
    Rounding rounding{.factor = splat(factor_to(kLimit, size, row, floats))};
    for (Index i = 0; i < floats; i += Index{4} * kLanes) {
      const Shorts low = rounding.of_two(row + i);
      const Shorts high = rounding.of_two(row + i + Index{2} * kLanes);
      if constexpr (kWide) {
        store(row + i / 2, std::array{low, high});
      } else {
        store(row + i / 4, shuffle<evens>(as<Octets>(low), as<Octets>(high)));
      }
    }
    const std::uint32_t total = sum_of_lanes(rounding.bits) -
                                static_cast<std::uint32_t>(floats) * as<std::uint32_t>(kRounder);
    store(row + floats - 2, kFlipped ? 0 : -kHalf * total);
    // Many small weights beside a large one all round to 0. Keeping the row's total size keeps the
    // weights adding up to one.
    row[floats - 1] = kWide || size == 0
                          ? size
                          : size * (sum_of_lanes(rounding.given) / sum_of_lanes(rounding.kept));
  }

 private:
  struct Rounding {
    Floats factor;
    /// The sums of the codes plus kRounder, and of the sizes before and after.
    Words bits{};
    Floats given{};
    Floats kept{};

    SINKWELL_INLINE Words of_one(const float* row) {
      const Floats exact = load(row) * factor;
      const Floats rounded = exact + kRounder;
      bits += as<Words>(rounded);
      given += abs(exact);
      kept += abs(rounded - kRounder);
      return as<Words>(rounded);
    }

    /// Two vectors' codes, in the order in which the passes take them.
    SINKWELL_INLINE Shorts of_two(const float* row) {
      const Words low = of_one(row);
      const Words high = of_one(row + kLanes);
      const Shorts codes = shuffle<evens>(as<Shorts>(low), as<Shorts>(high));
      return kWide ? shuffle<middle_swapped>(codes, codes) : codes;
    }
  };
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
