#pragma once

#include "backends/cpu/generic/engine.h"

// The two products over a caller's block-quantised tokens. Their panels hold codes as an integer
// page does, but have a scale for each block of channels. So an integer engine runs a block at a
// time, with the left rows quantised afresh for each.
namespace sinkwell::cpu::SINKWELL_ISA {

template <class Arithmetic>
struct KeyBlocks {
  /// Each block of a query becomes a packed row of its own, in its place.
  static double pack(float* row, Index floats) {
    constexpr Index kTrailer = 2;
    constexpr Index kFloats = std::max<Index>(kBlockValues, Index{4} * kLanes);
    constexpr Index kTogether = 4;
    for (Index first = 0; first < floats; first += kTogether * kBlockValues) {
      const Index count = std::min(kTogether, (floats - first) / kBlockValues);
      std::array<float, kTogether * kScoresStride> own{};
      for (Index block = 0; block < count; ++block) {
        const float* from = row + first + block * kBlockValues;
        for (Index i = 0; i < kBlockValues; ++i)
          own[block * kScoresStride + i] = from[channel_in_row(i)];
      }
      Arithmetic::pack_rows(own.data(), kFloats, count);
      for (Index block = 0; block < count; ++block) {
        const float* from = &own[block * kScoresStride];
        float* to = row + first + block * kBlockValues;
        std::copy_n(from, kBlockValues - kTrailer, to);
        std::copy_n(from + kFloats - kTrailer, kTrailer, to + kBlockValues - kTrailer);
      }
    }
    return 1;
  }

  template <const Engine& Inner>
  static void multiply(const Product& whole, Lookahead& lookahead) {
    const Range slots{whole.strips.begin * kStrip, whole.strips.end * kStrip};
    for (Index row = 0; row < whole.rows; ++row) {
      float* scores = whole.sums + row * whole.sums_stride;
      SINKWELL_UNROLL
      for (Index i = 0; i < kPageTokens; i += kLanes) {
        if (i >= slots.begin && i < slots.end) store(scores + i, Floats{});
      }
    }
    Operand keys = whole.right[0];
    const Panel& panel = *keys.panel;
    const Index block_bytes = kBlockValues / rows_per_group(panel.storage()) * panel.group_bytes(0);
    Product part = whole;
    part.left_floats = kBlockValues;
    part.right = {&keys, 1};
    part.depth = {0, kBlockValues};
    part.accumulate = true;
    part.column_scales = keys.block_scales;
    for (Index first = 0; first < whole.depth.end; first += kBlockValues) {
      Inner.multiply(part, lookahead);
      part.left += kBlockValues;
      keys.first += block_bytes;
      part.column_scales += kPageTokens;
    }
  }

 private:
  /// q4_0's words go into a panel as they are, which takes its channels in this order.
  static constexpr Index channel_in_row(Index row) {
    if (kCodec<Arithmetic::kStorage>.dtype == DType::q8_0) return row;
    return row / 8 * 4 + row % 4 + row % 8 / 4 * (kBlockValues / 2);
  }
};

/// `whole.left` holds plain weights.
template <class Arithmetic, const Engine& Inner>
void multiply_value_blocks(const Product& whole, Lookahead& lookahead) {
  constexpr Index kStrips = kBlockValues / kStrip;
  constexpr Index kRows = std::lcm(Inner.rows, 4);
  alignas(kCacheLine) std::array<float, kRows * kScoresStride> scaled;
  Product part = whole;
  part.left = scaled.data();
  for (Index first = 0; first < whole.rows; first += kRows) {
    part.rows = std::min(kRows, whole.rows - first);
    part.sums = whole.sums + first * whole.sums_stride;
    const float* scales = whole.right[0].block_scales;
    for (Index strip = 0; strip < whole.strips.end; strip += kStrips, scales += kPageTokens) {
      Fetcher fetcher = lookahead.share(part.rows);
      for (Index row = 0; row < part.rows; ++row) {
        fetcher.take_turn(row);
        SINKWELL_UNROLL
        for (Index i = 0; i < kPageTokens; i += kLanes) {
          // The scale of a hidden slot may be anything.
          const Floats weights = load(whole.left + (first + row) * whole.left_stride + i);
          store(&scaled[row * kScoresStride + i],
                weights == 0 ? Floats{} : weights * load(scales + i));
        }
      }
      Arithmetic::pack_weights(scaled.data(), part.rows);
      part.strips = {strip, strip + kStrips};
      Inner.multiply(part, lookahead);
    }
  }
}

/// `inner`, a block at a time.
template <Multiply ByBlocks>
constexpr Engine by_blocks(Engine inner) {
  inner.multiply = ByBlocks;
  inner.span_rows = 0;
  return inner;
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
