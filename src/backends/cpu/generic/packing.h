#pragma once

#include "backends/cpu/generic/codings.h"
#include "backends/cpu/generic/quantising.h"
#include "backends/cpu/generic/strip_packing.h"

// Writes tokens into panels.
namespace sinkwell::cpu::SINKWELL_ISA {

template <Storage S>
class Packing {
 public:
  /// A key is a column of its panel. A quantised one leaves in `row` what its codes stand for, at a
  /// scale of 1, and any other spoils it.
  static void put_key(float* row, const Panel& panel, std::byte* keys, Index slot,
                      const KeyShape& shape) {
    encode(row, panel.rows(), keys, slot, &shape);
    const Index groups = panel.groups();
    const Index step = panel.group_bytes(0);
    std::byte* column = keys + panel.offset(0, slot);
    for (Index group = 0; group < groups; ++group) {
      std::uint32_t word = 0;
      SINKWELL_UNROLL
      for (Index i = 0; i < kGroup; ++i) {
        word |= load<std::uint32_t>(row + group * kGroup + i) << shift_of_row(S, i);
      }
      store(column + group * step, static_cast<Unit>(word));
    }
    if constexpr (is_quantised(S)) {
      for (Index i = 0; i < panel.rows(); i += kLanes) {
        store(row + i, Coding<S>::decode(load<Words>(row + i)));
      }
    }
  }

  /// A value is a row of its panel. `row` is spoilt.
  static void put_value(float* row, const Panel& panel, std::byte* values, Index slot) {
    const Index count = panel.strips() * kStrip;
    const unsigned shift = shift_of_row(S, slot % kGroup);
    const std::uint32_t others = ~mask_of_row(S, slot % kGroup);
    if constexpr (kGroup > 1) encode(row, count, values, slot, nullptr);
    for (Index i = 0; i < count; i += kLanes) {
      std::byte* to = values + panel.line(slot / kGroup, i / kStrip) + i % kStrip * kUnit;
      if constexpr (kGroup == 1) {
        store(to, Coding<S>::narrow(load(row + i)));
      } else {
        store(to, (load<Words>(to) & others) | load<Words>(row + i) << shift);
      }
    }
  }

  /// Makes a value panel from the leading channels of the keys in `slots`: a transposition, of a
  /// strip of tokens by a strip of channels at a time.
  static void values_from_keys(const PageFormat& format, const std::byte* keys, Range slots,
                               std::byte* values) {
    const Range strips{slots.begin / kStrip, ceil_div(slots.end, kStrip)};
    for (Index strip = 0; strip < format.values.strips(); ++strip) {
      std::array<const std::byte*, kLines> groups;
      for (Index i = 0; i < kLines; ++i) {
        const Index group = std::min(strip * kLines + i, format.keys.groups() - 1);
        groups[i] = keys + format.keys.line(group, strips.begin);
      }
      const Columns to{values + format.values.line(strips.begin * kLines, strip),
                       format.values.group_bytes(strip)};
      // Strips that lie side by side are one long row.
      const Index step = format.keys.strip_bytes();
      const Index together = kGroup == 1 && step == format.keys.line_bytes() ? strips.size() : 1;
      for (Index i = 0; i < strips.size(); i += together) {
        const ScatteredRows rows{groups.data(), i * step};
        const Columns own{to.first + i * kLines * to.stride, to.stride};
        if constexpr (kGroup == 1) {
          transpose_strip<S>(rows, together * kStrip, own, nullptr);
        } else {
          transpose_lines(rows, own);
        }
      }
    }
  }

 private:
  using Unit = PanelWord<S>;
  static constexpr Index kUnit = sizeof(Unit);
  static constexpr Index kGroup = rows_per_group(S);
  /// The groups in a strip's worth of rows.
  static constexpr Index kLines = kStrip / kGroup;
  /// One group of one strip.
  using Line = std::array<Words, kStrip / kLanes>;

  /// Turns each float, in place, into a word with its stored bits, and stores any scale.
  static void encode(float* row, Index count, std::byte* first, Index slot,
                     [[maybe_unused]] const KeyShape* key) {
    if constexpr (is_quantised(S)) {
      store(first + Panel::note(0, slot), quantise<S>(row, count, key));
    } else if constexpr (element_bits(S) < 32) {
      for (Index i = 0; i < count; i += kLanes) store(row + i, Coding<S>::encode(load(row + i)));
    }
  }

  /// Transposes the squares in each of kLines lines, and then those squares among the lines.
  static SINKWELL_INLINE void transpose_lines(ScatteredRows from, Columns to) {
    constexpr Index kVectorBytes = sizeof(Words);
    constexpr Index kSquareBytes = kGroup * kUnit;
    constexpr Index kSide = std::max<Index>(1, kVectorBytes / kSquareBytes);
    for (Index first = 0; first < kLines; first += kSide) {
      std::array<Line, kSide> lines;
      SINKWELL_UNROLL
      for (Index i = 0; i < kSide; ++i) {
        SINKWELL_UNROLL
        for (Index at = 0; at < kStrip / kLanes; ++at) {
          lines[i][at] = load<Words>(from[first + i] + at * kVectorBytes);
        }
        lines[i] = transpose_squares(lines[i]);
      }
      SINKWELL_UNROLL
      for (Index at = 0; at < kCacheLine; at += kVectorBytes) {
        std::array<Words, kSide> squares;
        SINKWELL_UNROLL
        for (Index i = 0; i < kSide; ++i) squares[i] = lines[i][at / kVectorBytes];
        squares = transposed(squares);
        std::byte* own = to.first + first * kSquareBytes + at % kSquareBytes;
        SINKWELL_UNROLL
        for (Index i = 0; i < kSide; ++i)
          store(own + (at / kSquareBytes + i) * to.stride, squares[i]);
      }
    }
  }

  /// Each kGroup words in a row are a square of elements. A stage swaps its off-diagonal blocks of
  /// Step x Step.
  template <int Step = 1>
  static SINKWELL_INLINE Line transpose_squares(const Line& line) {
    if constexpr (Step == kGroup) {
      return line;
    } else {
      constexpr unsigned kShift = shift_of_row(S, Step);
      constexpr std::uint32_t kLow = ~0U / ((1U << kShift) + 1);
      Line swapped;
      SINKWELL_UNROLL
      for (std::size_t i = 0; i < line.size(); ++i) {
        const Words own = line[i];
        const Words other = shuffle<across<Step % kLanes>>(line[i ^ Step / kLanes], own);
        const Words first = (own & kLow) | (other & kLow) << kShift;
        const Words second = (own & ~kLow) | (other & ~kLow) >> kShift;
        swapped[i] = (i & Step / kLanes) != 0 ? second : shuffle<by_bit<Step>>(first, second);
      }
      return transpose_squares<2 * Step>(swapped);
    }
  }
};

struct Packer {
  void (*put_key)(float*, const Panel&, std::byte*, Index, const KeyShape&);
  void (*put_value)(float*, const Panel&, std::byte*, Index);
  void (*values_from_keys)(const PageFormat&, const std::byte*, Range, std::byte*);
};

template <Storage S>
struct PackerOf {
  using Of = Packing<S>;
  static constexpr Packer kValue{&Of::put_key, &Of::put_value, &Of::values_from_keys};
};

inline const Packer& packer_for(const Panel& panel) {
  return by_storage<PackerOf>(panel.storage());
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
