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

struct StripPacker {
  /// The element type of the rows that it takes.
  DType dtype;
  void (*put_keys)(const StripRows&, const Panel&, std::byte*, Index);
  void (*put_values)(const StripRows&, const Panel&, std::byte*, Index);
};

template <class Packed>
constexpr StripPacker kStripPacker{Packed::kDType, &Packed::put_keys, &Packed::put_values};

/// For a panel of floats.
inline const StripPacker& strip_packer_for(const Panel& panel) {
  if (panel.storage() == Storage::f32) return kStripPacker<StripPacking<Storage::f32, DType::f32>>;
  return panel.storage() == Storage::f16 ? kStripPacker<StripPacking<Storage::f16, DType::f16>>
                                         : kStripPacker<StripPacking<Storage::bf16, DType::bf16>>;
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
