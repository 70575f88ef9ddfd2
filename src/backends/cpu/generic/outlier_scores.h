#pragma once

#include "backends/cpu/generic/lookahead.h"

// Adds to a tile's scores what its keys' outliers contribute: see core/outliers.h.
namespace sinkwell::cpu::SINKWELL_ISA {

struct OutlierScores {
  const OutlierFormat& format;
  /// Those of the key panel.
  const std::byte* notes;
  Range slots;
  /// [rows, channels], rotated but not mixed, in the unit that makes their products scores.
  const float* queries;
  Index query_stride;
  /// [rows, kPageTokens], kScoresStride apart. They have yet to be multiplied by the keys' scales.
  float* scores;
  Index rows;
};

/// Takes the keys that have the same pairs as one of them, which as a rule are all of a page's. The
/// others get zeros meanwhile, so a key's sum does not depend on its neighbours.
template <int Count>
class LikeOutliers {
 public:
  SINKWELL_INLINE LikeOutliers(const OutlierScores& given, Index slot) : given_(given) {
    SINKWELL_UNROLL
    for (int i = 0; i < Count; ++i) {
      words_[i] = load<std::uint32_t>(given.notes + Panel::note(1 + i, slot));
      const auto [first, second] = given.format.channels(OutlierWord{words_[i]}.tag());
      channels_[2 * i] = first;
      channels_[2 * i + 1] = second;
    }
  }

  /// For the strip that starts at slot `first`. Returns which of its keys those are.
  [[nodiscard]] SINKWELL_INLINE SlotSet add_strip(Index first) const {
    std::array<Ints, kVectors> are_like;
    SlotSet like = 0;
    SINKWELL_UNROLL
    for (Index v = 0; v < kVectors; ++v) {
      Words differing{};
      SINKWELL_UNROLL
      for (int i = 0; i < Count; ++i) differing |= note(1 + i, first + v * kLanes) ^ words_[i];
      are_like[v] = (differing & OutlierWord::kTagMask) == 0;
      like |= SlotSet{lanes_of(are_like[v])} << (first + v * kLanes);
    }
    if (like == 0 || words_ == std::array<std::uint32_t, Count>{}) return like;
    std::array<Sizes, kVectors> sizes;
    SINKWELL_UNROLL
    for (Index v = 0; v < kVectors; ++v) sizes[v] = sizes_of(first + v * kLanes, are_like[v]);
    add_to_rows(sizes, given_.scores + first);
    return like;
  }

 private:
  static constexpr Index kVectors = kStrip / kLanes;
  /// What each of the channels holds in some keys, over the key's scale.
  using Sizes = std::array<Floats, std::size_t{2} * Count>;

  [[nodiscard]] SINKWELL_INLINE Words note(Index number, Index slot) const {
    return load<Words>(given_.notes + Panel::note(number, slot));
  }

  static SINKWELL_INLINE Floats last_counts(Words words) {
    return __builtin_convertvector(as<Ints>(words) >> OutlierWord::kLastCount, Floats);
  }

  [[nodiscard]] SINKWELL_INLINE Sizes sizes_of(Index slot, Ints are_like) const {
    const auto fraction = as<Floats>((note(0, slot) & 0x807fffffU) | 0x3f800000U);
    const auto smallest = as<Words>(OutlierWord::kSmallestStep / fraction);
    Sizes sizes;
    SINKWELL_UNROLL
    for (int i = 0; i < Count; ++i) {
      const Words words = note(1 + i, slot) & as<Words>(are_like);
      const auto step = as<Floats>(
          smallest + ((words & OutlierWord::kExponentMask) << OutlierWord::kExponentShift));
      sizes[2 * i] = last_counts(words << OutlierWord::kCountBits) * step;
      sizes[2 * i + 1] = last_counts(words) * step;
    }
    return sizes;
  }

  SINKWELL_INLINE void add_to_rows(const std::array<Sizes, kVectors>& sizes, float* scores) const {
    const float* query = given_.queries;
    const Index stride = given_.query_stride;
    for (Index rows = given_.rows; rows > 0; --rows, query += stride, scores += kScoresStride) {
      std::array<Floats, kVectors> sums;
      SINKWELL_UNROLL
      for (Index v = 0; v < kVectors; ++v) sums[v] = load(scores + v * kLanes);
      SINKWELL_UNROLL
      for (int i = 0; i < 2 * Count; ++i) {
        const Floats own = splat(query[channels_[i]]);
        SINKWELL_UNROLL
        for (Index v = 0; v < kVectors; ++v) sums[v] = madd(own, sizes[v][i], sums[v]);
      }
      SINKWELL_UNROLL
      for (Index v = 0; v < kVectors; ++v) store(scores + v * kLanes, sums[v]);
    }
  }

  const OutlierScores& given_;
  std::array<std::uint32_t, Count> words_;
  std::array<Index, std::size_t{2} * Count> channels_;
};

/// The turns that it takes at the lookahead.
constexpr Index kOutlierTurns = 2 * kBandStrips;

template <int Count = kMostOutliers>
[[gnu::noinline]] void add_outlier_scores(const OutlierScores& __restrict given,
                                          Lookahead& __restrict lookahead) {
  if constexpr (Count > 1) {
    if (given.format.words < Count) return add_outlier_scores<Count - 1>(given, lookahead);
  }
  const auto [begin, end] = given.slots;
  SlotSet left = begin < end ? ~SlotSet{0} >> (kPageTokens - (end - begin)) << begin : 0;
  Fetcher own = lookahead.share(kOutlierTurns);
  while (left != 0) {
    const Index slot = std::countr_zero(left);
    const LikeOutliers<Count> like(given, slot);
    for (Index strip = slot / kStrip; strip * kStrip < end; ++strip) {
      own.take_turn(2 * strip);
      left &= ~like.add_strip(strip * kStrip);
      own.take_turn(2 * strip + 1);
    }
  }
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
