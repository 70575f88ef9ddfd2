#pragma once

#include "backends/cpu/generic/strip_packing.h"

// A caller's fp8 to a 16-bit type, which holds all its values, without a detour through float32.
namespace sinkwell::cpu::SINKWELL_ISA {

/// Each code is in the high byte of its lane. The types differ only in their bits of fraction.
template <unsigned From, unsigned To>
SINKWELL_INLINE Shorts widen_fp8(Shorts codes) {
  if constexpr (7 - From == 15 - To) return codes & 0xff00U;
  constexpr unsigned kMoreBias = (1U << (14 - To)) - (1U << (6 - From));
  constexpr std::uint16_t kTopExponent = 0x7fffU >> To << To;
  const Shorts size = codes >> 8U & 0x7fU;
  Shorts wide = (size << (To - From)) + static_cast<std::uint16_t>(kMoreBias << To);
  // e4m3 has one NaN and no infinity, and e5m2 has a whole exponent for them.
  wide =
      size >= (From == 3 ? std::uint16_t{0x7f} : std::uint16_t{0x7c}) ? wide | kTopExponent : wide;
  // A denormal is normal in the wider type, once its leading 1 has moved into the exponent.
  SINKWELL_UNROLL
  for (unsigned moved = 1; moved <= From; ++moved) {
    const Shorts normal =
        (size << (To - From + moved)) + static_cast<std::uint16_t>((kMoreBias - moved) << To);
    const auto limit = static_cast<std::uint16_t>(2U << (From - moved));
    wide = size < limit ? normal : wide;
  }
  return (size == 0 ? size : wide) | (codes & 0x8000U);
}

/// `count` is a whole number of vectors of bytes.
template <unsigned From, unsigned To>
void widen_fp8_rows(ScatteredRows rows, Index count, std::byte* to, Lookahead& lookahead) {
  Fetcher fetcher = lookahead.share(kStrip);
  for (Index row = 0; row < kStrip; ++row) {
    fetcher.take_turn(row);
    for (Index i = 0; i < count; i += sizeof(Shorts), to += 2 * sizeof(Shorts)) {
      const auto codes = load<Shorts>(rows[row] + i);
      const auto [low, high] = zip(widen_fp8<From, To>(codes << 8U), widen_fp8<From, To>(codes));
      store(to, low);
      store(to + sizeof low, high);
    }
  }
}

using WidenRows = void (*)(ScatteredRows, Index, std::byte*, Lookahead&);

/// For a strip of such tokens, to f16 or bf16 without gaps. Null unless they are fp8 in a shape
/// that it takes.
inline WidenRows fp8_widener(const ConstPages& pages, DType to) {
  if (pages.strides[3] != 1 || pages.shape[3] % Index{sizeof(Shorts)} != 0) return nullptr;
  const bool f16 = to == DType::f16;
  if (pages.dtype == DType::fp8_e4m3) return f16 ? &widen_fp8_rows<3, 10> : &widen_fp8_rows<3, 7>;
  if (pages.dtype == DType::fp8_e5m2) return f16 ? &widen_fp8_rows<2, 10> : &widen_fp8_rows<2, 7>;
  return nullptr;
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
