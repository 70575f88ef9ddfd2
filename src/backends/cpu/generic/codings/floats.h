#pragma once

#include "backends/cpu/generic/arithmetic.h"
#include "backends/cpu/generic/coding.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// Floats that are stored as they are, rounded to nearest even.
template <Storage S>
  requires(!is_quantised(S))
struct Coding<S> {
  template <class Dots>
  using Arithmetic =
      std::conditional_t<kCodec<S>.dtype == DType::bf16, typename Dots::Bf16, Widened<S>>;

  /// In lanes of the element's own width, for a panel that has no words.
  static SINKWELL_INLINE auto narrow(Floats x) {
    if constexpr (kCodec<S>.dtype == DType::f16) {
      return narrow_f16(x);
    } else {
      static_assert(kCodec<S>.dtype == DType::f32);
      return x;
    }
  }

  static SINKWELL_INLINE Words encode(Floats x) {
    if constexpr (kCodec<S>.dtype == DType::bf16) {
      return round_to_bf16(x);
    } else {
      return extend(narrow(x));
    }
  }
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
