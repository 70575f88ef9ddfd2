#pragma once

#include "backends/cpu/generic/strip_packing.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// For q8_0 and q4_0. Codes are kept as they are, and [blocks, kPageTokens] scales follow them.
template <Storage S, DType D>
struct BlockPacking {
  static constexpr DType kDType = D;

  static void put_keys(ScatteredRows rows, const Panel& __restrict panel, std::byte* keys,
                       Index slot, Lookahead& __restrict lookahead) {
    const Index blocks = panel.rows() / kBlockValues;
    const HalfScales scales(rows, blocks);
    Fetcher fetcher = lookahead.share(blocks * kPieces);
    const Index stride = panel.group_bytes(0);
    std::byte* to = keys + panel.line(0, slot / kStrip);
    for (Index piece = 0; piece < blocks * kPieces; ++piece, to += 4 * stride) {
      fetcher.take_turn(piece);
      SINKWELL_UNROLL
      for (Index token = 0; token < kStrip; token += kLanes) {
        const std::array<Words, 4> words = columns_of(rows.starts + token, start_of(rows, piece));
        SINKWELL_UNROLL
        for (Index i = 0; i < 4; ++i) store(to + i * stride + 4 * token, words[i] ^ kFlip);
      }
    }
    scales.put(keys + panel.bytes(), slot);
  }

  static void put_values(ScatteredRows rows, const Panel& __restrict panel, std::byte* values,
                         Index slot, Lookahead& __restrict lookahead) {
    const Index blocks = panel.strips() * kStrip / kBlockValues;
    const HalfScales scales(rows, blocks);
    Fetcher fetcher = lookahead.share(blocks * kPieces);
    for (Index piece = 0; piece < blocks * kPieces; ++piece) {
      fetcher.take_turn(piece);
      const Index strip = piece * (2 / kPieces);
      const Index stride = panel.group_bytes(strip);
      std::byte* to = values + panel.line(slot / rows_per_group(S), strip);
      const Quads quads = quads_of(rows, piece);
      SINKWELL_UNROLL
      for (Index i = 0; i < kStrip / kLanes; ++i, to += sizeof(Words)) {
        SINKWELL_UNROLL
        for (Index group = 0; group < kGroups; ++group) {
          if constexpr (D == DType::q8_0) {
            store(to + group * stride, quads[group][i] ^ kFlip);
          } else {
            const Words own = quads[2 * group][i];
            const Words later = quads[2 * group + 1][i];
            store(to + group * stride, (own & kLow) | (later << 4U & ~kLow));
            store(to + group * stride + panel.strip_bytes(), (own >> 4U & kLow) | (later & ~kLow));
          }
        }
      }
    }
    scales.put(values + panel.bytes(), slot);
  }

 private:
  static constexpr Index kSize = element_bytes(D);
  /// A block's codes are read 16 bytes at a time.
  static constexpr Index kPieces = (kSize - kBlockScaleBytes) / 16;
  static constexpr Index kGroups = kStrip / rows_per_group(S);
  /// Panels hold codes with an offset, which q4_0's already have.
  static constexpr std::uint32_t kFlip = D == DType::q8_0 ? 0x80808080U : 0;
  static constexpr std::uint32_t kLow = 0x0f0f0f0fU;

  /// A line for each four tokens of a strip, with a byte of each in every word.
  using Quads = std::array<std::array<Words, kStrip / kLanes>, 4>;

  /// Gathers the scales one by one, which also starts all the rows on their way to the cache. They
  /// are read as vectors only once those stores have long been done.
  class HalfScales {
   public:
    SINKWELL_INLINE HalfScales(ScatteredRows rows, Index blocks) : blocks_(blocks) {
      for (Index block = 0; block < blocks; ++block) {
        rows = hidden(rows);
        SINKWELL_UNROLL
        for (Index i = 0; i < kStrip; ++i) {
          halves_[block][i] = load<std::uint16_t>(rows[i] + block * kSize);
        }
      }
    }

    SINKWELL_INLINE void put(std::byte* scales, Index slot) const {
      constexpr float kHalf = 1U << (element_bits(S) - 1);
      float* to = reinterpret_cast<float*>(scales) + slot;
      for (Index block = 0; block < blocks_; ++block, to += kPageTokens) {
        SINKWELL_UNROLL
        for (Index i = 0; i < kStrip; i += kLanes) {
          store(to + i, widen_f16(load<Halves>(&halves_[block][i])) * kHalf);
        }
      }
    }

   private:
    Index blocks_;
    std::array<std::array<std::uint16_t, kStrip>, kMaxHeadDim / kBlockValues> halves_;
  };

  static SINKWELL_INLINE Index start_of(ScatteredRows rows, Index piece) {
    return rows.offset +
           static_cast<Index>(static_cast<std::size_t>(piece) / kPieces + 1) * kBlockScaleBytes +
           piece * 16;
  }

  static SINKWELL_INLINE Quads quads_of(ScatteredRows rows, Index piece) {
    constexpr Index kParts = kLanes / 4;
    Quads quads;
    SINKWELL_UNROLL
    for (Index quad = 0; quad < 4; quad += kParts) {
      const auto mixed = columns_of<1>(rows.starts + 4 * quad, start_of(rows, piece));
      SINKWELL_UNROLL
      for (Index first = 0; first < 4; first += kParts) {
        std::array<Words, kParts> own;
        SINKWELL_UNROLL
        for (Index i = 0; i < kParts; ++i) own[i] = mixed[first + i];
        own = transposed(own);
        SINKWELL_UNROLL
        for (Index i = 0; i < kParts; ++i) quads[quad + i][first / kParts] = own[i];
      }
    }
    return quads;
  }
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
