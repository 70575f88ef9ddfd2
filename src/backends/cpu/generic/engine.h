#pragma once

#include "backends/cpu/generic/folding.h"

// The seam under the kernel's loop. An engine is whatever multiplies a block: vector FMA or vector
// dots (vector_engine.h), or the tile unit (amx/tile_engine.h). All above it is shared.
namespace sinkwell::cpu::SINKWELL_ISA {

/// Whether a block of registers is as wide as a band. A narrower one reads a band several times, so
/// it gains nothing from work that takes the band out of the first-level cache.
constexpr bool kTakesBands = kMaxRows * kBandStrips * kStrip / kLanes <= kAccumulators;
constexpr PanelOrder kOrder = kTakesBands ? PanelOrder::bands : PanelOrder::strips;

/// Rows that each start `offset` bytes after one of `starts`.
struct ScatteredRows {
  const std::byte* const* starts;
  Index offset;

  const std::byte* operator[](Index row) const { return starts[row] + offset; }
  [[nodiscard]] ScatteredRows from(Index row) const { return {starts + row, offset}; }
};

/// A caller's tokens are multiplied in place only in so many at a time, and so many channels.
constexpr Index kInPlaceMultiple = 2 * kStrip;

using PanelRun = std::array<std::byte, kRunBytes>;

/// The strips from `first` on that lie in its band, up to `end`.
constexpr Range strips_in_band(Index first, Index end) {
  return {first, std::min((first | (kBandStrips - 1)) + 1, end)};
}

/// The keys or the values of one page and head.
struct Operand {
  const Panel* panel;
  const std::byte* first;
  /// For a caller's block-quantised tokens: [blocks, kPageTokens].
  const float* block_scales = nullptr;
  /// In place of `first`: a caller's token for each slot.
  ScatteredRows tokens = {};

  [[nodiscard]] bool is_in_place() const { return tokens.starts != nullptr; }

  [[nodiscard]] const std::byte* line(Index group, Index strip) const {
    if constexpr (kTakesBands) return first + panel->line(group, strip);
    // The same without the bands' arithmetic, which a narrow block of registers would notice.
    return first + panel->line(0, 0) + strip * panel->strip_bytes() + group * panel->line_bytes();
  }
};

/// sums[rows, strips] (+)= left[rows, depth] x right[depth, strips], added up over some pages.
struct Product {
  /// Rows of `left_floats`, packed by the arithmetic.
  const float* left;
  Index left_floats;
  Index left_stride;
  /// From one page's left rows to the next page's.
  Index left_page_stride = 0;
  Index rows;
  std::span<const Operand> right;
  float* sums;
  Index sums_stride;
  /// Panel rows outside this range have no effect, whatever they hold. `left` is zero there.
  Range depth;
  Range strips;
  /// Add to the sums, or start them from zero. Integer sums that start from zero are left in the
  /// unit that `pack` returned.
  bool accumulate;
  /// For integer sums that accumulate: a factor for each column, or null.
  const float* column_scales = nullptr;
  /// Other work for the vector units, which an engine that leaves them idle may do on the way.
  Folding* meanwhile = nullptr;
};

/// Writes some of a panel again, in the type that an engine multiplies.
struct Conversion {
  const Operand& from;
  Range depth;
  Range strips;
  const Panel& panel;
  std::byte* to;
};

using Multiply = void (*)(const Product&, Lookahead&);

struct Engine {
  /// Takes any number of rows, but an engine that serves only few may stop at kMaxRows.
  Multiply multiply;
  /// How many of them meet a panel in one reading of it.
  Index rows;
  /// How many go through a span of pages before the next ones do. 0 if it takes only one page.
  Index span_rows;
  /// Null if it multiplies a panel as it is stored.
  void (*convert)(const Conversion&, Lookahead&) = nullptr;
  Storage converted = Storage::f32;
  /// For a caller's tokens in place, which it reads again for each `rows`. Null if it takes only
  /// panels.
  Multiply times_keys_in_place = nullptr;
  Multiply times_values_in_place = nullptr;
};

/// All that depends on a storage type. Keys pick one and values another, and the two meet per tile.
struct Routines {
  /// Turns a row of queries, in place, into a left row. Returns the unit of its sums.
  double (*pack)(float*, Index);
  Index (*fold)(const Fold&, Lookahead&);
  /// The two do the same additions in the same order, so the count of rows never changes a bit.
  Engine for_few;
  Engine for_many;
  Index fewest_of_many;

  [[nodiscard]] const Engine& engine(Index rows) const {
    return rows < fewest_of_many ? for_few : for_many;
  }
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
