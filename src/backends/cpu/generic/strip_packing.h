#pragma once

#include "backends/cpu/generic/engine.h"
#include "backends/cpu/generic/transposing.h"

// Packs a strip of tokens at a time, from rows that hold a panel's own element type without gaps,
// in a whole number of strips. Each loop takes a turn for every run that it writes.
namespace sinkwell::cpu::SINKWELL_ISA {

/// The same rows. GCC would otherwise keep all their addresses in registers that a loop needs.
SINKWELL_INLINE ScatteredRows hidden(ScatteredRows rows) {
  asm volatile("" : "+r"(rows.starts));
  return rows;
}

/// Where a strip's first line goes, and how far each of the others lies from the one before.
struct Columns {
  std::byte* first;
  Index stride;
};

/// The four words from `offset` on in each of kLanes rows: a vector for each word, a lane for each
/// row. The loads do the half of the transposition that would cross a vector's 128-bit parts.
/// With `ElementBytes` of 1, each part is a transposed square of four rows by 16 bytes instead.
template <int ElementBytes = 4>
SINKWELL_INLINE std::array<Words, 4> columns_of(const std::byte* const* rows, Index offset) {
  return transposed_parts<ElementBytes>(
      std::array{load_quads(rows, offset), load_quads(rows + 1, offset),
                 load_quads(rows + 2, offset), load_quads(rows + 3, offset)});
}

/// For `shuffle` of shorts: one half of the lanes of each vector, in turn.
template <int Half>
constexpr int zipped(int lane) {
  return Half * kLanes + lane / 2 + lane % 2 * 2 * kLanes;
}

/// Two vectors of 16-bit elements, as words that hold one of each.
SINKWELL_INLINE std::array<Shorts, 2> zip(Shorts even, Shorts odd) {
  return {shuffle<zipped<0>>(even, odd), shuffle<zipped<1>>(even, odd)};
}

constexpr int evens_then_odds(int lane) { return lane % kLanes * 2 + lane / kLanes; }

/// Stores 32 bits of each of kLanes rows. In a panel of 16-bit words, that is up to two lines.
template <Storage S>
SINKWELL_INLINE void put_column(Words words, std::byte* to, Index stride, bool is_whole = true) {
  if constexpr (word_bytes(S) == 2) {
    const Shorts both = shuffle<evens_then_odds>(as<Shorts>(words), as<Shorts>(words));
    store(to, half_of<0>(both));
    if (is_whole) store(to + stride, half_of<1>(both));
  } else {
    store(to, words);
  }
}

/// The first `count` elements of each of kStrip rows become a column. Rows often lie a power of two
/// apart, and so in one set of the cache, where they push each other out. So each is loaded a
/// vector at a time.
template <Storage S>
SINKWELL_INLINE void transpose_strip(ScatteredRows rows, Index count, Columns columns,
                                     Fetcher* fetcher) {
  constexpr Index kWordsPerTurn = kRunBytes / sizeof(Words);
  constexpr Index kSize = element_bits(S) / 8;
  const Index bytes = count * kSize;
  const Index word_stride = columns.stride * (4 / word_bytes(S));
  for (Index row = 0, turn = 0; row < kStrip; row += kLanes) {
    std::byte* to = columns.first + row * kSize * rows_per_group(S);
    Index at = 0;
    for (; at + Index{sizeof(Words)} <= bytes; at += sizeof(Words)) {
      std::array<Words, kLanes> square;
      rows = hidden(rows);
      SINKWELL_UNROLL
      for (Index i = 0; i < kLanes; ++i) square[i] = load<Words>(rows[row + i] + at);
      square = transposed(square);
      SINKWELL_UNROLL
      for (Index i = 0; i < kLanes; ++i, to += word_stride) {
        if (fetcher != nullptr && i % kWordsPerTurn == 0) fetcher->take_turn(turn++);
        put_column<S>(square[i], to, columns.stride);
      }
    }
    for (; at < bytes; at += 16) {
      const std::array<Words, 4> words = columns_of(rows.starts + row, rows.offset + at);
      SINKWELL_UNROLL
      for (Index i = 0; i < 4; ++i, to += word_stride) {
        const Index left = bytes - at - 4 * i;
        if (left > 0) put_column<S>(words[i], to, columns.stride, left >= 4);
      }
    }
  }
}

template <Storage S, DType D>
struct StripPacking {
  static constexpr DType kDType = D;
  static constexpr Index kSize = element_bits(S) / 8;
  static constexpr Index kGroup = rows_per_group(S);

  /// The tokens become the columns from `slot` on.
  static void put_keys(ScatteredRows rows, const Panel& panel, std::byte* keys, Index slot,
                       Lookahead& __restrict lookahead) {
    const Columns to{keys + panel.line(0, slot / kStrip), panel.group_bytes(0)};
    Fetcher fetcher = lookahead.share(panel.groups() * panel.line_bytes() / kRunBytes);
    transpose_strip<S>(rows, panel.rows(), to, &fetcher);
  }

  /// The tokens become the rows from `slot` on.
  static void put_values(ScatteredRows rows, const Panel& __restrict panel, std::byte* values,
                         Index slot, Lookahead& __restrict lookahead) {
    for (Index strip = 0; strip < panel.strips(); strip += kBandStrips) {
      const Index at = strip * kStrip * kSize;
      const Index group_bytes = panel.group_bytes(strip);
      const Index bytes = std::min(kBandStrips, panel.strips() - strip) * kStrip * kSize;
      std::byte* to = values + panel.line(slot / kGroup, strip);
      Fetcher fetcher = lookahead.share(kStrip / kGroup);
      for (Index token = 0; token < kStrip; token += kGroup, to += group_bytes) {
        fetcher.take_turn(token / kGroup);
        const std::byte* even = rows[token] + at;
        const std::byte* odd = rows[token + kGroup - 1] + at;
        if (bytes == kBandStrips * kStrip * kSize) {
          put_band(even, odd, {to, panel.strip_bytes()});
        } else {
          for (Index i = 0; i < bytes; i += kLanes * kSize)
            put_vector(even + i, odd + i, Band{to, panel.strip_bytes()}.at(i * kGroup));
        }
      }
    }
  }

 private:
  /// One group of a band's strips.
  struct Band {
    std::byte* first;
    Index strip_bytes;

    [[nodiscard]] SINKWELL_INLINE std::byte* at(Index byte) const {
      constexpr Index kLineBytes = kStrip * kSize * kGroup;
      return kTakesBands ? first + byte
                         : first + byte / kLineBytes * strip_bytes + byte % kLineBytes;
    }
  };

  static SINKWELL_INLINE void put_band(const std::byte* even, const std::byte* odd, Band to) {
    SINKWELL_UNROLL
    for (Index i = 0; i < kBandStrips * kStrip * kSize; i += sizeof(Words)) {
      if constexpr (kGroup == 1) {
        store(to.at(i), load<Words>(even + i));
      } else {
        const auto [low, high] = zip(load<Shorts>(even + i), load<Shorts>(odd + i));
        store(to.at(2 * i), low);
        store(to.at(2 * i + Index{sizeof(Words)}), high);
      }
    }
  }

  static SINKWELL_INLINE void put_vector(const std::byte* even, const std::byte* odd,
                                         std::byte* to) {
    if constexpr (kGroup == 1) {
      std::memcpy(to, even, kLanes * kSize);
    } else {
      store(to, extend(load<Halves>(even)) | extend(load<Halves>(odd)) << 16U);
    }
  }
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
