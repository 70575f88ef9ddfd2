#pragma once

// The integer dots of x86 before VNNI, at either width. See generic/integer_arithmetic.h.
namespace sinkwell::cpu::SINKWELL_ISA {

/// A pair of products of whole bytes would saturate 16 bits, so int8 is widened. That takes no more
/// multiplications than going through 16-bit sums, and leaves queries and weights 14 bits.
struct ShortDot {
  using Left = std::int16_t;
  static constexpr bool kSignedRight = false;

  static SINKWELL_INLINE Words add(Words sum, Words a, Words b) {
    return add_words(sum, madd_shorts(a, b));
  }
};

/// A pair of products with nibbles is at most 2 x 15 x 127, so eight of them fit 16 bits.
struct NibbleDot {
  using Left = std::int8_t;
  static constexpr bool kSignedRight = false;

  static SINKWELL_INLINE Words add(Words sum, Words a, Words b) {
    return add_shorts(sum, madd_bytes(b, a));
  }

  static SINKWELL_INLINE Words widen(Words sum) { return madd_shorts(sum, Words{} + 0x00010001U); }
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
