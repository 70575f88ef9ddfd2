#pragma once

#include "backends/cpu/amx/tile_engine.h"
#include "backends/cpu/generic/converting.h"
#include "backends/cpu/generic/tensor_rows.h"

// The tile unit has no float16 product, but a float16 is exactly the sum of two bf16. Queries and
// weights keep 16 bits as two bf16 as well, and three products make up the whole.
//
// What is not finite goes into the second part alone. That meets only the other side's first part,
// so an infinity is not multiplied by a part that is zero or has the wrong sign.
namespace sinkwell::cpu::amx {

/// See generic/arithmetic.h. `Dot` is as in DottedBf16.
template <class Dot>
struct F16InTwoParts {
  using Lanes = Floats;
  static constexpr Storage kStorage = Storage::f16;
  static constexpr Precision kPrecision = Precision::full;
  static constexpr bool kRoundsWeights = true;

  static SINKWELL_INLINE double pack(float* row, Index floats) {
    RowBuffer rest;
    for (Index i = 0; i < floats; i += kLanes) {
      const Floats whole = load(row + i);
      const Floats first = abs(first_part(whole)) < kInfinity ? first_part(whole) : Floats{};
      store(row + i, first);
      store(&rest[i], whole - first);
    }
    DottedBf16<Dot>::pack(row, floats);
    DottedBf16<Dot>::pack(rest.data(), floats);
    std::copy_n(rest.begin(), floats / 2, row + floats / 2);
    return 1;
  }

  static SINKWELL_INLINE Floats put_weights(float* row, Index at, Floats low, Floats high,
                                            Floats sum) {
    const Floats first_low = first_part(low);
    const Floats first_high = first_part(high);
    const Floats second = DottedBf16<Dot>::put_weights(row + kPageTokens / 2, at, low - first_low,
                                                       high - first_high, Floats{});
    return sum + DottedBf16<Dot>::put_weights(row, at, first_low, first_high, second);
  }

 private:
  static SINKWELL_INLINE Floats first_part(Floats x) {
    return as<Floats>(high_halves(as<Words>(x) + 0x8000U));
  }
};

template <class Dot>
constexpr bool kInTwoParts<F16InTwoParts<Dot>> = true;

/// For `convert_lines`: two rows of float16 become a group in each of the two panels.
template <bool OnlyFinite>
struct HalvesInTwoParts {
  static constexpr Index kFromGroups = 2;
  static constexpr Index kToGroups = 1;

  SINKWELL_INLINE void convert(Index step, const std::byte* from, Index from_bytes, std::byte* to,
                               Index /*to_bytes*/) {
    SINKWELL_UNROLL
    for (Index i = 0; i < kStrip; i += kLanes) {
      // A row outside the depth may not exist.
      const Floats even = 2 * step < depth.begin ? Floats{} : widen_f16(load<Halves>(from + 2 * i));
      const Floats odd =
          2 * step + 1 < depth.end ? widen_f16(load<Halves>(from + from_bytes + 2 * i)) : Floats{};
      const Floats even_first = first_part(even);
      const Floats odd_first = first_part(odd);
      store(to + 4 * i, pairs(even_first, odd_first));
      store(to + 4 * i + panel_bytes, pairs(even - even_first, odd - odd_first));
      trace = madd(even - even_first, odd - odd_first, trace);
    }
  }

  static SINKWELL_INLINE Floats first_part(Floats x) {
    const auto first = as<Floats>(high_halves(as<Words>(x)));
    return OnlyFinite ? first : abs(x) < kInfinity ? first : Floats{};
  }

  /// Of floats that bf16 holds exactly, or that are not finite.
  static SINKWELL_INLINE Words pairs(Floats even, Floats odd) {
    return as<Words>(even) >> 16U | (OnlyFinite ? as<Words>(odd) : high_halves(as<Words>(odd)));
  }

  Range depth;
  Index panel_bytes;
  /// NaN after any element that is not finite.
  Floats trace{};
};

inline void split_halves(const Conversion& conversion, Lookahead& lookahead) {
  HalvesInTwoParts<true> quick{conversion.depth, conversion.panel.bytes()};
  convert_lines(conversion, lookahead, quick);
  if (lanes_of(abs(quick.trace) < kInfinity) == (1U << kLanes) - 1) return;
  HalvesInTwoParts<false> careful{conversion.depth, conversion.panel.bytes()};
  Lookahead paused = lookahead.paused();
  convert_lines(conversion, paused, careful);
}

}  // namespace sinkwell::cpu::amx
