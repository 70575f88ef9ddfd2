#pragma once

#include "backends/cpu/generic/in_place.h"
#include "backends/cpu/generic/register_block.h"

// The engine of vector FMA and vector dots, which cuts a product into blocks of registers.
namespace sinkwell::cpu::SINKWELL_ISA {

/// The next rows to multiply together: 8 go as 4 + 4, since 2 alone would wait on latency.
constexpr Index next_rows(Index left, Index most) {
  if (left <= most) return left;
  return left < 2 * most ? ceil_div(left, 2) : most;
}

template <class Arithmetic, template <Storage, int> class From>
class VectorEngine {
 public:
  static constexpr int kRows =
      std::min<int>(kMaxRows, kAccumulators / (kChains<Arithmetic> * kStrip / kLanes));

  /// A band at a time, which stays in the first-level cache while all the rows pass it.
  static void multiply(const Product& product, Lookahead& lookahead) {
    for (Range strips{0, product.strips.begin}; strips.end < product.strips.end;) {
      strips = strips_in_band(strips.end, product.strips.end);
      for (Index page = 0; page < (kJoinsPages ? 1 : std::ssize(product.right)); ++page) {
        for (Range rows; rows.end < product.rows;) {
          rows = {rows.end, rows.end + next_rows(product.rows - rows.end, kRows)};
          multiply_rows(product, page, rows, strips, lookahead);
        }
      }
    }
  }

 private:
  static constexpr bool kJoinsPages = RegisterBlock<Arithmetic, 1, 1, From>::kJoinsPages;

  template <int Rows = kRows>
  static SINKWELL_INLINE void multiply_rows(const Product& product, Index page, Range rows,
                                            Range strips, Lookahead& lookahead) {
    if (rows.end - rows.begin == Rows) {
      multiply_strips<Rows>(product, page, rows.begin, strips, lookahead);
    } else if constexpr (Rows > 1) {
      multiply_rows<Rows - 1>(product, page, rows, strips, lookahead);
    }
  }

  /// As many strips at a time as there are registers for, and what remains in halves of that.
  template <int Rows, int Strips = kBandStrips>
  static SINKWELL_INLINE void multiply_strips(const Product& product, Index page, Index row,
                                              Range strips, Lookahead& lookahead) {
    if constexpr (kChains<Arithmetic> * kStrip / kLanes * Strips * Rows <= kAccumulators &&
                  From<Arithmetic::kStorage, Strips>::kExists) {
      const Index first = strips.begin;
      strips.begin += (strips.end - first) & -Strips;
      if (strips.begin > first)
        multiply_blocks<Rows, Strips>(product, page, row, {first, strips.begin}, lookahead);
    }
    if constexpr (Strips > 1)
      multiply_strips<Rows, Strips / 2>(product, page, row, strips, lookahead);
  }

  // Stores to the sums must not be taken to change the product or the lookahead.
  template <int Rows, int Strips>
  [[gnu::noinline]] static void multiply_blocks(const Product& __restrict product, Index page,
                                                Index row, Range strips,
                                                Lookahead& __restrict lookahead) {
    Index strip = strips.begin;
    do {
      RegisterBlock<Arithmetic, Rows, Strips, From>(product, row, strip).multiply(page, lookahead);
    } while (Strips < kBandStrips && (strip += Strips) < strips.end);
  }
};

/// The `Engine` of a class like VectorEngine.
template <template <class, template <Storage, int> class> class Of, class Arithmetic>
constexpr Engine engine_of(Index span_rows) {
  Engine engine{&Of<Arithmetic, InPanel>::multiply, Of<Arithmetic, InPanel>::kRows, span_rows};
  // A narrow block of registers would come back to each token several times.
  if constexpr (kTakesBands && !is_quantised(Arithmetic::kStorage)) {
    engine.times_keys_in_place = &Of<Arithmetic, KeysInPlace>::multiply;
    engine.times_values_in_place = &Of<Arithmetic, ValuesInPlace>::multiply;
  }
  return engine;
}

template <class Arithmetic>
constexpr Engine kOnVectors = engine_of<VectorEngine, Arithmetic>(kTakesBands ? 4 * kMaxRows : 0);

}  // namespace sinkwell::cpu::SINKWELL_ISA
