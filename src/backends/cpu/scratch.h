#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "backends/cpu/list_table.h"
#include "backends/cpu/problem.h"

namespace sinkwell::cpu {

/// Prefetching goes by a list of addresses, each of which stands for this many bytes.
inline constexpr Index kRunBytes = 4 * kCacheLine;
/// No more is fetched ahead than a second-level cache can hold beside the work.
inline constexpr Index kMostRuns = 2048;
/// No loop fetches more at once.
inline constexpr Index kMostTurns = kMaxHeadDim;

/// The most pages whose weights wait for one product with their values.
inline constexpr Index kSpanPages = 4;
/// The most rows that go through a span together.
inline constexpr Index kSpanRows = kBlockRows / kSpanPages;

/// From one row's scores to the next. An odd number of lines spreads rows over a cache's sets.
inline constexpr Index kScoresStride = kPageTokens + kStrip;

/// One worker's memory. Its size depends on the layer alone, and what is never used costs nothing.
struct Scratch {
  /// A whole number of the four vectors that are packed together.
  static Index query_floats(const Problem& problem) {
    return round_up(problem.layer.spec.head_dim, 4 * kStrip);
  }

  static Index query_stride(const Problem& problem) { return query_floats(problem) + kStrip; }

  /// Room for a panel of keys or one of values, in its own type or in any wider one. That also
  /// holds a caller's quantised tokens, with their scale for each block.
  static Index panel_room(const Problem& problem) {
    const Index channels =
        std::max(problem.format.keys.rows(), problem.format.value_channels.count);
    return round_up(channels, kStrip) * kPageTokens * Index{sizeof(float)};
  }

  static Index bytes(const Problem& problem) { return Scratch(problem, nullptr).used_; }

  Scratch(const Problem& problem, std::byte* memory, Index* all_lists = nullptr)
      : lists(problem, all_lists), memory_(memory), panel_room_(panel_room(problem)) {
    const Index borrowed = problem.caller == nullptr ? 0 : 1;
    panels_ = take<std::byte>(4 * kSpanPages * panel_room_);
    runs = take<const std::byte*>(kMostRuns + kMostTurns);
    queries = take<float>(kBlockRows * query_stride(problem));
    unmixed =
        take<float>(problem.layer.outliers.words > 0 ? kBlockRows * query_stride(problem) : 0);
    scores = take<float>(kBlockRows * kScoresStride);
    segment = take<float>(kBlockRows * state_floats(problem));
    total = take<float>(kBlockRows * state_floats(problem));
    biases = take<float>(borrowed == 1 || problem.has_lists() ? kBlockRows * kPageTokens : 0);
    staged = take<float>(borrowed * kStrip * (query_floats(problem) + state_floats(problem)));
    const Index candidates = problem.layer.spec.recall ? 2 * problem.most_ids() : 0;
    ranks = take<std::int32_t>(candidates);
    ranked = take<Index>(candidates);
  }

  /// Each page of a span has four panels. A reader may use the first two as one.
  enum Room : std::uint8_t { kKeys, kValues, kConvertedKeys, kConvertedValues };

  [[nodiscard]] std::byte* panel(Index page_in_span, Room room) const {
    return panels_ + (4 * page_in_span + room) * panel_room_;
  }

  const std::byte** runs;  // what to prefetch while a tile is multiplied
  float* queries;          // [rows, query_floats], query_stride apart
  float* unmixed;          // the same before mixing, for the keys' outliers
  float* scores;           // [rows, kPageTokens], kScoresStride apart; then weights in their place
  float* segment;          // [rows, state_floats]
  float* total;            // [rows, state_floats]
  float* biases;           // [rows, kPageTokens]: a caller's mask, or ALiBi for listed keys
  float* staged;           // a strip of a caller's tokens that cannot be packed from where they lie
  std::int32_t* ranks;     // of the blocks that recall may yet choose
  Index* ranked;           // those blocks
  ListTable lists;         // the call's, which all workers share

 private:
  template <class Element>
  Element* take(Index count) {
    std::byte* first = memory_ == nullptr ? nullptr : memory_ + used_;
    used_ += round_up(count * Index{sizeof(Element)}, kCacheLine);
    return reinterpret_cast<Element*>(first);
  }

  std::byte* memory_;
  Index panel_room_;
  std::byte* panels_;
  Index used_ = 0;
};

}  // namespace sinkwell::cpu
