#pragma once

#include "kernels/cpu/generic/vector.h"

// Packs a strip of tokens at a time, from rows that hold a panel's own element type without gaps,
// in a whole number of strips.
namespace sinkwell::cpu::SINKWELL_ISA {

using StripRows = std::array<const std::byte*, kStrip>;

// Lanes of two vectors, in each group of four: a0 b0 a1 b1, a2 b2 a3 b3, a0 a1 b0 b1, a2 a3 b2 b3.
constexpr int low_words(int lane) { return lane / 4 * 4 + lane % 4 / 2 + lane % 2 * kLanes; }
constexpr int high_words(int lane) { return low_words(lane) + 2; }
constexpr int low_pairs(int lane) { return lane / 4 * 4 + lane % 2 + lane % 4 / 2 * kLanes; }
constexpr int high_pairs(int lane) { return low_pairs(lane) + 2; }
constexpr int evens_then_odds(int lane) { return lane % kLanes * 2 + lane / kLanes; }

/// The four words from `offset` on in each of kLanes rows: a vector for each word, a lane for each
/// row. The loads do the half of the transposition that would cross a vector's 128-bit parts.
SINKWELL_INLINE std::array<Words, 4> columns_of(const std::byte* const* rows, Index offset) {
  const Words a = load_quads(rows, offset);
  const Words b = load_quads(rows + 1, offset);
  const Words c = load_quads(rows + 2, offset);
  const Words d = load_quads(rows + 3, offset);
  const Words low_ab = shuffle<low_words>(a, b);
  const Words low_cd = shuffle<low_words>(c, d);
  const Words high_ab = shuffle<high_words>(a, b);
  const Words high_cd = shuffle<high_words>(c, d);
  return {shuffle<low_pairs>(low_ab, low_cd), shuffle<high_pairs>(low_ab, low_cd),
          shuffle<low_pairs>(high_ab, high_cd), shuffle<high_pairs>(high_ab, high_cd)};
}

template <Storage S, DType D>
struct StripPacking {
  static constexpr DType kDType = D;
  static constexpr Index kSize = element_bits(S) / 8;
  static constexpr Index kGroup = rows_per_group(S);

  /// The tokens become the columns from `slot` on.
  static void put_keys(const StripRows& given, const Panel& panel, std::byte* keys, Index slot) {
    const Index bytes = panel.rows() * kSize;
    for (Index token = 0; token < kStrip; token += kLanes) {
      std::array<const std::byte*, kLanes> rows;  // A copy, which no store can be taken to change.
      std::copy_n(&given[token], kLanes, rows.begin());
      std::byte* first = keys + panel.offset(0, slot + token);
      Index at = 0;
      for (; at + 16 <= bytes; at += 16)
        put_words(columns_of(rows.data(), at), 16, first + at * kStrip);
      if (at < bytes) put_words(columns_of(rows.data(), at), bytes - at, first + at * kStrip);
    }
  }

  /// The tokens become the rows from `slot` on.
  static void put_values(const StripRows& rows, const Panel& panel, std::byte* values, Index slot) {
    const Index strips = panel.strips();
    const Index strip_bytes = panel.strip_bytes();
    for (Index token = 0; token < kStrip; token += kGroup) {
      const std::byte* even = rows[token];
      const std::byte* odd = rows[token + kGroup - 1];
      std::byte* to = values + (slot + token) * kStrip * kSize;
      for (Index at = 0; at < strips * kStrip * kSize; at += kStrip * kSize, to += strip_bytes) {
        if constexpr (kGroup == 1) {
          std::memcpy(to, even + at, kStrip * kSize);
        } else {
          SINKWELL_UNROLL
          for (Index i = 0; i < kStrip * kSize; i += sizeof(Halves)) {
            store(to + 2 * i, zip(load<Halves>(even + at + i), load<Halves>(odd + at + i)));
          }
        }
      }
    }
  }

 private:
  /// Stores the channels in the first `bytes` of four words.
  static SINKWELL_INLINE void put_words(const std::array<Words, 4>& words, Index bytes,
                                        std::byte* to) {
    SINKWELL_UNROLL
    for (Index i = 0; i < 4; ++i) {
      if (4 * i >= bytes) return;
      if constexpr (S == Storage::f16) {
        const auto pairs = as<Shorts>(words[i]);
        const auto split = as<std::array<Halves, 2>>(shuffle<evens_then_odds>(pairs, pairs));
        store(to + 4 * i * kStrip, split[0]);
        if (4 * i + 2 < bytes) store(to + (4 * i + 2) * kStrip, split[1]);
      } else {
        store(to + 4 * i * kStrip, words[i]);
      }
    }
  }
};

/// For q8_0 and q4_0. Codes are kept as they are, and scales go where block_products.h reads them.
template <Storage S, DType D>
struct BlockPacking {
  static constexpr DType kDType = D;

  static void put_keys(const StripRows& given, const Panel& panel, std::byte* keys, Index slot) {
    const Index blocks = panel.rows() / kBlockValues;
    put_scales(given, blocks, keys + panel.scales_offset(), slot);
    for (Index token = 0; token < kStrip; token += kLanes) {
      std::array<const std::byte*, kLanes> rows;
      std::copy_n(&given[token], kLanes, rows.begin());
      std::byte* to = keys + panel.offset(0, slot + token);
      for (Index at = kBlockScaleBytes; at < blocks * kSize; at += kSize) {
        SINKWELL_UNROLL
        for (Index part = 0; part < kCodeBytes; part += 16) {
          const std::array<Words, 4> words = columns_of(rows.data(), at + part);
          SINKWELL_UNROLL
          for (Index i = 0; i < 4; ++i, to += kGroupBytes) store(to, words[i] ^ kFlip);
        }
      }
    }
  }

  static void put_values(const StripRows& given, const Panel& panel, std::byte* values,
                         Index slot) {
    constexpr Index kGroup = rows_per_group(S);
    const Index blocks = panel.strips() * kStrip / kBlockValues;
    const Index strip_bytes = panel.strip_bytes();
    put_scales(given, blocks, values + panel.scales_offset(), slot);
    for (Index token = 0; token < kStrip; token += kGroup) {
      std::array<const std::byte*, kGroup> rows;
      std::copy_n(&given[token], kGroup, rows.begin());
      std::byte* to = values + (slot + token) / kGroup * kGroupBytes;
      for (Index at = kBlockScaleBytes; at < blocks * kSize; at += kSize, to += 2 * strip_bytes) {
        std::array<Run, 4> low;
        std::array<Run, 4> high;
        SINKWELL_UNROLL
        for (Index i = 0; i < 4; ++i) {
          const auto own = load<Run>(rows[i] + at);
          if constexpr (S == Storage::int8) {
            low[i] = own ^ 0x8080U;
            high[i] = load<Run>(rows[i] + at + kStrip) ^ 0x8080U;
          } else {
            const auto later = load<Run>(rows[i + 4] + at);
            low[i] = (own & 0x0f0fU) | (later << 4U & 0xf0f0U);
            high[i] = (own >> 4U & 0x0f0fU) | (later & 0xf0f0U);
          }
        }
        put_group(low, to);
        put_group(high, to + strip_bytes);
      }
    }
  }

 private:
  /// A byte for each column of a strip.
  using Run = std::uint16_t __attribute__((vector_size(kStrip)));
  using RunBytes = std::uint8_t __attribute__((vector_size(kStrip)));
  static constexpr Index kSize = element_bytes(D);
  static constexpr Index kCodeBytes = kSize - kBlockScaleBytes;
  static constexpr Index kGroupBytes = 4 * kStrip;
  /// Panels hold codes with an offset, which q4_0's already have.
  static constexpr std::uint32_t kFlip = S == Storage::int8 ? 0x80808080U : 0;

  /// Lanes from two vectors of `Lanes` in turn, starting with lane `First` of each.
  template <int Lanes, int First>
  static constexpr int in_turn(int lane) {
    return First + lane / 2 + lane % 2 * Lanes;
  }

  /// Byte i of each column's word comes from `runs[i]`.
  static SINKWELL_INLINE void put_group(const std::array<Run, 4>& runs, std::byte* to) {
    const auto [a, b, c, d] = as<std::array<RunBytes, 4>>(runs);
    const auto low_ab = as<Run>(shuffle<in_turn<16, 0>>(a, b));
    const auto low_cd = as<Run>(shuffle<in_turn<16, 0>>(c, d));
    const auto high_ab = as<Run>(shuffle<in_turn<16, 8>>(a, b));
    const auto high_cd = as<Run>(shuffle<in_turn<16, 8>>(c, d));
    store(to, shuffle<in_turn<8, 0>>(low_ab, low_cd));
    store(to + 16, shuffle<in_turn<8, 4>>(low_ab, low_cd));
    store(to + 32, shuffle<in_turn<8, 0>>(high_ab, high_cd));
    store(to + 48, shuffle<in_turn<8, 4>>(high_ab, high_cd));
  }

  static SINKWELL_INLINE void put_scales(const StripRows& rows, Index blocks, std::byte* scales,
                                         Index slot) {
    constexpr float kHalf = 1U << (element_bits(S) - 1);
    for (Index token = 0; token < kStrip; token += kLanes) {
      float* to = reinterpret_cast<float*>(scales) + slot + token;
      for (Index at = 0; at < blocks * kSize; at += kSize, to += kPageTokens) {
        Halves halves{};
        SINKWELL_UNROLL
        for (Index i = 0; i < kLanes; ++i) halves[i] = load<std::uint16_t>(rows[token + i] + at);
        store(to, widen_f16(halves) * kHalf);
      }
    }
  }
};

struct StripPacker {
  /// The element type of the rows that it takes.
  DType dtype;
  void (*put_keys)(const StripRows&, const Panel&, std::byte*, Index);
  void (*put_values)(const StripRows&, const Panel&, std::byte*, Index);
};

template <class Packed>
constexpr StripPacker kStripPacker{Packed::kDType, &Packed::put_keys, &Packed::put_values};

inline const StripPacker& strip_packer_for(const Panel& panel) {
  if (is_quantised(panel.storage())) {
    return panel.storage() == Storage::int8
               ? kStripPacker<BlockPacking<Storage::int8, DType::q8_0>>
               : kStripPacker<BlockPacking<Storage::int4, DType::q4_0>>;
  }
  if (panel.storage() == Storage::f32) return kStripPacker<StripPacking<Storage::f32, DType::f32>>;
  return panel.storage() == Storage::f16 ? kStripPacker<StripPacking<Storage::f16, DType::f16>>
                                         : kStripPacker<StripPacking<Storage::bf16, DType::bf16>>;
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
