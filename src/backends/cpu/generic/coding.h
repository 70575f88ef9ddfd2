#pragma once

#include "backends/cpu/generic/vector.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// The kernels that encode and decode a storage type. Each file in codings/ defines them for a kind
/// of number, and so for every codec of that kind:
///   Arithmetic<Dots>   decodes panels inside a product: see arithmetic.h
///   encode(x)          a word for each lane, with the stored bits at its low end
///   narrow(x)          only if a group is one row: the stored elements, side by side
/// For a quantised type, x has been scaled, and quantising.h also needs:
///   kUnit              the x that stands for the scale itself
///   decode(words)      what codes stand for, at a scale of 1
///   scale_for          the size of the scale, from how far a row reaches on each side of zero
///   best_share         only if the codec clips: the share of that size that leaves the least error
///   rounded(x)         only then too: the x that its code stands for
template <Storage S>
struct Coding;

/// What an instruction set multiplies with: its arithmetic for bf16, and its integer dots for whole
/// bytes and for smaller codes.
template <class Bf16Arithmetic, class DotOfBytes, class DotOfNibbles>
struct Dots {
  using Bf16 = Bf16Arithmetic;
  using ForBytes = DotOfBytes;
  using ForNibbles = DotOfNibbles;
};

template <Storage S, class Dots>
using ArithmeticOf = typename Coding<S>::template Arithmetic<Dots>;

}  // namespace sinkwell::cpu::SINKWELL_ISA
