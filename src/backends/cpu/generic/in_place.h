#pragma once

#include "backends/cpu/generic/strip_packing.h"

// For few rows, packing a caller's tokens takes as long as multiplying them. So a block of
// registers can take them where they lie. Each class here stands for the next kRuns runs of a panel
// of `Strips`, from the panel's `row` on, which are multiplied before they ever leave the
// registers.
namespace sinkwell::cpu::SINKWELL_ISA {

/// For `shuffle`: the 128-bit parts of one half of each of two vectors, in turn.
template <int Half>
constexpr int parts_in_turn(int lane) {
  return lane / 4 % 2 * kLanes + Half * kLanes / 2 + lane / 8 * 4 + lane % 4;
}

/// Transposes a line of each of a strip's tokens. Only the steps that cross 128-bit parts come
/// first. The others wait for their run, so that shuffles and products keep both their ports busy.
template <Storage S, int Strips>
class KeysInPlace {
 public:
  static constexpr bool kExists = Strips == 1;
  static constexpr Index kRuns = kStrip * kCacheLine / kRunBytes;

  SINKWELL_INLINE KeysInPlace(ScatteredRows keys, Index strip, Index row)
      : keys_{keys.starts + strip * kStrip, keys.offset + row * (element_bits(S) / 8)} {
    const ScatteredRows lines = hidden(keys_);
    SINKWELL_UNROLL
    for (Index i = 0; i < kPerPart; ++i) {
      std::array<Words, kPieces> own;
      SINKWELL_UNROLL
      for (Index j = 0; j < kPieces; ++j) own[j] = load<Words>(lines[i + j * kPerPart]);
      if constexpr (word_bytes(S) == 2) {
        own = {shuffle<parts_in_turn<0>>(own[0], own[1]),
               shuffle<parts_in_turn<1>>(own[0], own[1])};
      } else {
        own = transposed(own);
      }
      SINKWELL_UNROLL
      for (Index j = 0; j < kPieces; ++j) pieces_[j][i] = own[j];
    }
  }

  /// Each in turn. A piece of float16 holds one run in its vectors' low halves, and the next in
  /// their high ones.
  SINKWELL_INLINE void put(Index run, PanelRun& to) {
    constexpr Index kRunsPerPiece = kRuns / kPieces;
    // No processor foresees that each token's next line will be wanted.
    const ScatteredRows lines = hidden(keys_).from(run * kStrip / kRuns);
    SINKWELL_UNROLL
    for (Index i = 0; i < kStrip / kRuns; ++i) __builtin_prefetch(lines[i] + kCacheLine);
    auto& piece = pieces_[run / kRunsPerPiece];
    if (run % kRunsPerPiece == 0) piece = transposed_parts<16 / kPerPart>(piece);
    SINKWELL_UNROLL
    for (Index i = 0; i < kPerPart; ++i) {
      if constexpr (word_bytes(S) == 2) {
        const auto both = as<Shorts>(piece[i]);
        store(&to[i * sizeof(Halves)], run % 2 == 0 ? half_of<0>(both) : half_of<1>(both));
      } else {
        store(&to[i * sizeof(Words)], piece[i]);
      }
    }
  }

 private:
  /// The columns of a panel in 128 bits.
  static constexpr Index kPerPart = 16 / word_bytes(S);
  static constexpr Index kPieces = kStrip / kPerPart;

  ScatteredRows keys_;
  std::array<std::array<Words, kPerPart>, kPieces> pieces_;
};

template <Storage S, int Strips>
class ValuesInPlace {
 public:
  static constexpr bool kExists = Strips * kStrip % kInPlaceMultiple == 0;
  static constexpr Index kRuns = 1;

  SINKWELL_INLINE ValuesInPlace(ScatteredRows values, Index strip, Index row)
      : values_{values.starts + row, values.offset + strip * kStripBytes} {}

  SINKWELL_INLINE void put(Index /*run*/, PanelRun& to) const {
    constexpr Index kGroup = rows_per_group(S);
    constexpr Index kRowBytes = Strips * kStripBytes;
    SINKWELL_UNROLL
    for (Index token = 0; token < kRunBytes / kRowBytes; token += kGroup) {
      SINKWELL_UNROLL
      for (Index i = 0; i < kRowBytes; i += kGroup * kStripBytes) {
        std::byte* own = &to[token * kRowBytes + i * kGroup];
        if constexpr (kGroup == 2) {
          const auto [low, high] =
              zip(load<Shorts>(values_[token] + i), load<Shorts>(values_[token + 1] + i));
          store(own, low);
          store(own + sizeof low, high);
        } else {
          using Strip = std::conditional_t<word_bytes(S) == 2, Halves, Floats>;
          store(own, load<Strip>(values_[token] + i));
        }
      }
    }
  }

 private:
  static constexpr Index kStripBytes = kStrip * element_bits(S) / 8;

  ScatteredRows values_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
