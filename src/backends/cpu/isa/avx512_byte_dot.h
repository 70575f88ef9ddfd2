#pragma once

namespace sinkwell::cpu::SINKWELL_ISA {

/// VNNI. See generic/integer_arithmetic.h.
struct ByteDot {
  using Left = std::int8_t;
  static constexpr bool kSignedRight = false;

  // With the intrinsic, GCC 12 stores half of a block's sums to the stack in every round.
  static SINKWELL_INLINE Words add(Words sum, Words a, Words b) {
    asm volatile("vpdpbusd %1, %2, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
