#pragma once

#include <algorithm>
#include <cstddef>

#include "kernels/cpu/problem.h"

namespace sinkwell::cpu {

/// Prefetching goes by a list of addresses, each of which stands for this many bytes.
inline constexpr Index kRunBytes = 4 * kCacheLine;

/// Each row has room for the longest query, and then for a tile's scores. With a stride that is
/// fixed, a product needs one address for all its rows. What is never used costs nothing, and the
/// odd number of lines spreads the rows over a cache's sets.
inline constexpr Index kRowFloats = kMaxHeadDim + kPageTokens + kStrip;

/// One worker's memory. Its size depends on the layer alone.
struct Scratch {
  /// A whole number of the four vectors that are packed together.
  static Index query_floats(const Problem& problem) {
    return round_up(problem.layer.spec.head_dim, 4 * kStrip);
  }

  /// A caller's quantised tokens have a scale for each block, where a page has one for each token.
  static Index panel_bytes(const Problem& problem, const Panel& panel, Index channels) {
    if (problem.borrowed == nullptr || !is_quantised(panel.storage())) return panel.bytes();
    return panel.scales_offset() + channels / kBlockValues * kPageTokens * Index{sizeof(float)};
  }

  /// Room for a panel of keys or one of values.
  static Index longest_panel(const Problem& problem) {
    const PageFormat& format = problem.format;
    return std::max(panel_bytes(problem, format.keys, format.key_channels.count),
                    panel_bytes(problem, format.values, format.value_channels.count));
  }

  /// A page's worth for all heads of a block, if each of a caller's tokens starts a run of its own.
  static Index most_runs(const Problem& problem) {
    const Index heads = std::min(problem.layer.spec.kv_heads, ceil_div(kBlockRows, problem.group));
    return 2 * heads * kPageTokens * ceil_div(longest_panel(problem), kPageTokens * kRunBytes);
  }

  static Index bytes(const Problem& problem) { return Scratch(problem, nullptr).used_; }

  Scratch(const Problem& problem, std::byte* memory) : memory_(memory) {
    const Index borrowed = problem.borrowed == nullptr ? 0 : 1;
    tile = take<std::byte>(2 * longest_panel(problem));
    runs = take<const std::byte*>(most_runs(problem));
    queries = take<float>(kBlockRows * kRowFloats);
    scores = memory == nullptr ? nullptr : queries + kMaxHeadDim;
    segment = take<float>(kBlockRows * state_floats(problem));
    total = take<float>(kBlockRows * state_floats(problem));
    biases = take<float>(borrowed * kBlockRows * kPageTokens);
    staged = take<float>(borrowed * kStrip * (query_floats(problem) + state_floats(problem)));
  }

  std::byte* tile;         // a panel of keys and one of values, for what no page holds ready
  const std::byte** runs;  // what to prefetch while a tile is multiplied
  float* queries;          // [rows, query_floats], kRowFloats apart
  float* scores;           // [rows, kPageTokens], as far apart; then the weights in their place
  float* segment;          // [rows, state_floats]
  float* total;            // [rows, state_floats]
  float* biases;           // [rows, kPageTokens]: a caller's mask for one tile
  float* staged;           // a strip of a caller's tokens that cannot be packed from where they lie

 private:
  template <class Element>
  Element* take(Index count) {
    std::byte* first = memory_ == nullptr ? nullptr : memory_ + used_;
    used_ += round_up(count * Index{sizeof(Element)}, kCacheLine);
    return reinterpret_cast<Element*>(first);
  }

  std::byte* memory_;
  Index used_ = 0;
};

}  // namespace sinkwell::cpu
