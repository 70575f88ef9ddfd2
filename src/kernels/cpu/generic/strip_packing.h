#pragma once

#include "kernels/cpu/generic/vector.h"

// Packs a strip of tokens at a time, from rows that hold a panel's own element type without gaps,
// in a whole number of strips.
namespace sinkwell::cpu::SINKWELL_ISA {

using StripRows = std::array<const std::byte*, kStrip>;

/// For `shuffle`, on vectors of `Lanes` with `PerPart` in each 128 bits: lanes from the two vectors
/// in turn, out of the low or the high half of each part.
template <int Lanes, int PerPart, bool High>
constexpr int in_turn(int lane) {
  const int own = lane % PerPart;
  return lane - own + (High ? PerPart / 2 : 0) + own / 2 + own % 2 * Lanes;
}

/// `Bytes` in all, as lanes of `LaneBytes`.
template <std::size_t Bytes, std::size_t LaneBytes>
struct Regrouped {
  using Lane =
      std::tuple_element_t<std::countr_zero(LaneBytes),
                           std::tuple<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t>>;
  using Vector __attribute__((vector_size(Bytes))) = Lane;
};

/// One stage of a transposition: x86's unpack and Arm's zip, of the low halves and the high ones.
/// Each `Run` of lanes goes as one wide lane, or GCC would take a general permutation for it.
template <int Run, class Vector>
SINKWELL_INLINE std::array<Vector, 2> interleave(Vector a, Vector b) {
  constexpr int kRun = Run * sizeof a[0];
  constexpr int kCount = sizeof a / kRun;
  using Runs = typename Regrouped<sizeof a, kRun>::Vector;
  return {as<Vector>(shuffle<in_turn<kCount, 16 / kRun, false>>(as<Runs>(a), as<Runs>(b))),
          as<Vector>(shuffle<in_turn<kCount, 16 / kRun, true>>(as<Runs>(a), as<Runs>(b)))};
}

/// Transposes each 128-bit part of `Count` vectors: lane i of them all then lies together, in
/// order.
template <int Run = 1, class Vector, std::size_t Count>
SINKWELL_INLINE std::array<Vector, Count> transposed(const std::array<Vector, Count>& rows) {
  if constexpr (Run == Count) {
    return rows;
  } else {
    std::array<Vector, Count> next;
    SINKWELL_UNROLL
    for (std::size_t i = 0; i < Count / 2; ++i) {
      const std::size_t first = i / Run * 2 * Run + i % Run;
      const auto [low, high] = interleave<Run>(rows[first], rows[first + Run]);
      next[2 * i] = low;
      next[2 * i + 1] = high;
    }
    return transposed<2 * Run>(next);
  }
}

/// The four words from `offset` on in each of kLanes rows: a vector for each word, a lane for each
/// row. The loads do the half of the transposition that would cross a vector's 128-bit parts.
SINKWELL_INLINE std::array<Words, 4> columns_of(const std::byte* const* rows, Index offset) {
  return transposed(std::array{load_quads(rows, offset), load_quads(rows + 1, offset),
                               load_quads(rows + 2, offset), load_quads(rows + 3, offset)});
}

/// For `shuffle`: the low halves of two vectors of words, or the high ones.
template <bool High>
constexpr int halves_of_both(int lane) {
  return lane + (lane < kLanes / 2 ? 0 : kLanes / 2) + (High ? kLanes / 2 : 0);
}

/// Stores up to `count` channels of transposed squares.
SINKWELL_INLINE void put_squares(const std::array<Shorts, 8>& squares, Index count, std::byte* to) {
  constexpr Index kRowBytes = 2 * kStrip;
  if constexpr (kLanes < kStrip) {
    SINKWELL_UNROLL
    for (Index i = 0; i < 8; ++i) {
      if (i < count) store(to + i * kRowBytes, squares[i]);
    }
  } else {
    // Each holds the channels i and i + 8.
    std::array<Words, 8> pairs;
    SINKWELL_UNROLL
    for (Index i = 0; i < 4; ++i) {
      const auto even = as<Words>(squares[2 * i]);
      const auto odd = as<Words>(squares[2 * i + 1]);
      pairs[i] = shuffle<halves_of_both<false>>(even, odd);
      pairs[i + 4] = shuffle<halves_of_both<true>>(even, odd);
    }
    if (count < kStrip) {
      const std::array<Words, 8> last = pairs;
      std::memcpy(to, last.data(), count * kRowBytes);
      return;
    }
    SINKWELL_UNROLL
    for (Index i = 0; i < 8; ++i) store(to + 2 * i * kRowBytes, pairs[i]);
  }
}

/// float16 has no words, so it is transposed in squares of 8 tokens by 8 channels. A vector holds
/// one square, two side by side, or two by two.
inline void put_half_keys(const StripRows& given, const Panel& panel, std::byte* keys, Index slot) {
  constexpr Index kTokens = std::min<Index>(Index{2} * kLanes, kStrip);
  constexpr Index kSquaresDeep = Index{2} * kLanes / kTokens;
  const Index channels = panel.rows();
  for (Index token = 0; token < kStrip; token += kTokens) {
    std::array<std::array<const std::byte*, kLanes>, 8> parts;  // as load_quads takes them
    SINKWELL_UNROLL
    for (Index i = 0; i < Index{2} * kLanes; ++i) {
      parts[i % 8][i / 8 * 4] = given[token + i % kTokens] + i / kTokens * 16;
    }
    std::byte* to = keys + panel.offset(0, slot + token);
    for (Index first = 0; first < channels; first += 8 * kSquaresDeep) {
      std::array<Shorts, 8> rows;
      SINKWELL_UNROLL
      for (Index i = 0; i < 8; ++i) rows[i] = as<Shorts>(load_quads(parts[i].data(), 2 * first));
      put_squares(transposed(rows), channels - first, to + 2 * first * kStrip);
    }
  }
}

template <Storage S, DType D>
struct StripPacking {
  static constexpr DType kDType = D;
  static constexpr Index kSize = element_bits(S) / 8;
  static constexpr Index kGroup = rows_per_group(S);

  /// The tokens become the columns from `slot` on.
  static void put_keys(const StripRows& given, const Panel& panel, std::byte* keys, Index slot) {
    if constexpr (S == Storage::f16) return put_half_keys(given, panel, keys, slot);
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
      store(to + 4 * i * kStrip, words[i]);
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

  /// Byte i of each column's word comes from `runs[i]`.
  static SINKWELL_INLINE void put_group(const std::array<Run, 4>& runs, std::byte* to) {
    const auto words = transposed(as<std::array<RunBytes, 4>>(runs));
    SINKWELL_UNROLL
    for (Index i = 0; i < 4; ++i) store(to + i * kStrip, words[i]);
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
