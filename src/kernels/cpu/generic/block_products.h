#pragma once

#include "kernels/cpu/generic/product.h"

// The two products over a caller's block-quantised tokens. Their panels hold codes as an integer
// page does, but are followed by [blocks, kPageTokens] scales. So the integer product runs a block
// of channels at a time, with the left rows quantised afresh for each.
namespace sinkwell::cpu::SINKWELL_ISA {

inline const float* block_scales(const Product& product, Index strips) {
  return reinterpret_cast<const float*>(product.right + strips * product.strip_bytes);
}

template <class Arithmetic>
struct KeyBlocks {
  /// Each block of a query becomes a packed row of its own, in its place.
  static void pack(float* row, Index floats) {
    constexpr Index kTrailer = 2;
    for (float* block = row; block < row + floats; block += kBlockValues) {
      std::array<float, std::max<Index>(kBlockValues, Index{4} * kLanes)> own{};
      for (Index i = 0; i < kBlockValues; ++i) own[i] = block[channel_in_row(i)];
      Arithmetic::pack(own.data(), std::ssize(own));
      std::copy_n(own.begin(), kBlockValues - kTrailer, block);
      std::copy_n(own.end() - kTrailer, kTrailer, block + kBlockValues - kTrailer);
    }
  }

  static void multiply(const Product& whole, Index rows, Lookahead& lookahead) {
    constexpr Index kBlockBytes = kStrip * kBlockValues * element_bits(Arithmetic::kStorage) / 8;
    alignas(kCacheLine) std::array<float, kMaxRows * kPageTokens> sums;
    Product part = whole;
    part.left_floats = kBlockValues;
    part.sums = sums.data();
    part.sums_stride = kPageTokens;
    part.depth = {0, kBlockValues};
    const float* scales = block_scales(whole, kPageTokens / kStrip);
    const Range slots{whole.strips.begin * kStrip, whole.strips.end * kStrip};
    for (Index first = 0; first < whole.depth.end; first += kBlockValues) {
      SINKWELL_ISA::multiply<Arithmetic>(part, rows, lookahead);
      for (Index row = 0; row < rows; ++row) {
        float* scores = whole.sums + row * whole.sums_stride;
        for (Index i = slots.begin; i < slots.end; i += kLanes) {
          const Floats before = first == 0 ? Floats{} : load(scores + i);
          store(scores + i, madd(load(&sums[row * kPageTokens + i]), load(scales + i), before));
        }
      }
      part.left += kBlockValues;
      part.right += kBlockBytes;
      scales += kPageTokens;
    }
  }

 private:
  /// q4_0's words go into a panel as they are, which takes its channels in this order.
  static constexpr Index channel_in_row(Index row) {
    if (Arithmetic::kStorage == Storage::int8) return row;
    return row / 8 * 4 + row % 4 + row % 8 / 4 * (kBlockValues / 2);
  }
};

/// `whole.left` holds plain weights.
template <class Arithmetic>
void multiply_value_blocks(const Product& whole, Index rows, Lookahead& lookahead) {
  constexpr Index kStrips = kBlockValues / kStrip;
  alignas(kCacheLine) std::array<float, kMaxRows * kRowFloats> scaled;
  Product part = whole;
  part.left = scaled.data();
  const float* scales = block_scales(whole, whole.strips.end);
  for (Index strip = 0; strip < whole.strips.end; strip += kStrips, scales += kPageTokens) {
    for (Index row = 0; row < rows; ++row) {
      float* own = &scaled[row * kRowFloats];
      SINKWELL_UNROLL
      for (Index i = 0; i < kPageTokens; i += kLanes) {
        // The scale of a hidden slot may be anything.
        const Floats weights = load(whole.left + row * kRowFloats + i);
        store(own + i, weights == 0 ? Floats{} : weights * load(scales + i));
      }
      Arithmetic::pack(own, kPageTokens);
    }
    part.strips = {strip, strip + kStrips};
    multiply<Arithmetic>(part, rows, lookahead);
  }
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
