#pragma once

#include "kernels/cpu/generic/logits.h"
#include "kernels/cpu/generic/product.h"
#include "kernels/cpu/generic/tensor_rows.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// One arithmetic's instances. Keys pick one and values another, and the two meet per tile.
struct Routines {
  void (*pack)(float*, Index);
  void (*multiply)(const Product&, Index, Lookahead&);
  void (*fold)(const Fold&, Lookahead&);
};

/// What a block opens its reader on: a page, for as many KV heads as the reader takes at once. It
/// then asks for panels of `keys` and `values`, each good until the next.
struct TileRequest {
  Index page;
  Index first_kv_head;
  /// The keys are to be as this token of the step sees them.
  Index token;
  Range slots;
  /// How often the block's own work will call `fetch`, at most.
  Index fetches;
  /// Prefetching goes no further.
  Index last_page;
};

/// Takes one tile into the softmax states of some rows: `score` and `accumulate` for each piece of
/// its slots in order, and `fold` between them.
class TileAttention {
 public:
  TileAttention(const Problem& problem, const Scratch& scratch, const Routines& for_keys,
                const Routines& for_values)
      : problem_(problem),
        scratch_(scratch),
        for_keys_(for_keys),
        for_values_(for_values),
        fetches_per_group_(
            (problem.format.keys.scales_offset() + problem.format.values.scales_offset()) /
            kRunBytes) {}

  /// Each row's part in the next tile.
  [[nodiscard]] RowInTile& row(Index index) {
    all_see_all_ = false;
    return rows_[index];
  }

  /// Most tiles are seen whole by all of a block's `count` rows, and then cost no work per row.
  void let_all_see_all(Index count) {
    if (std::exchange(all_see_all_, true)) return;
    for (RowInTile& own : std::span(rows_).first(count)) {
      own.slots = {0, kPageTokens};
      own.biases = nullptr;
      own.holes = 0;
    }
  }

  /// The slots from the first to the last that any of `rows` sees.
  [[nodiscard]] Range slots_of_any(Range rows) const {
    if (all_see_all_ && !rows.empty()) return {0, kPageTokens};
    Range slots;
    for (Index row = rows.begin; row < rows.end; ++row) slots = hull(slots, rows_[row].slots);
    return slots;
  }

  [[nodiscard]] Index fetches(Range rows) const {
    return ceil_div(rows.size(), kMaxRows) * fetches_per_group_ + rows.size() * kFetchesPerRow;
  }

  /// Whole strips are scored. A hidden key can only spoil its own score, which is masked.
  void score(const std::byte* keys, Range piece, Range all, Lookahead& lookahead) const {
    const Panel& panel = problem_.format.keys;
    for (Range rows = next_group(all.begin, all.end); !rows.empty();
         rows = next_group(rows.end, all.end)) {
      const Range slots = intersect(slots_of_any(rows), piece);
      if (slots.empty()) continue;
      for_keys_.multiply({.left = scratch_.queries + rows.begin * kRowFloats,
                          .left_floats = Scratch::query_floats(problem_),
                          .right = keys,
                          .strip_bytes = panel.strip_bytes(),
                          .sums = scratch_.scores + rows.begin * kRowFloats,
                          .sums_stride = kRowFloats,
                          .depth = {0, panel.rows()},
                          .strips = {slots.begin / kStrip, ceil_div(slots.end, kStrip)},
                          .accumulate = false},
                         rows.size(), lookahead);
    }
  }

  void fold(Range rows, Index first_key, TileScales scales, SoftmaxStates states,
            Lookahead& lookahead) const {
    for_values_.fold({rows_.data(), rows, first_key, scales, scratch_.scores, states}, lookahead);
  }

  /// A hidden slot has the weight zero, which hides any finite value but not a NaN. So rows that
  /// see different slots go together if the values are finite, and otherwise each takes its own.
  void accumulate(const std::byte* values, Range piece, Range all, SoftmaxStates states,
                  Lookahead& lookahead) const {
    const auto add = [&](Range rows, Range slots, Lookahead& own) {
      if (slots.empty()) return;
      for_values_.multiply(times_values(values, scratch_.scores + rows.begin * kRowFloats, slots,
                                        states[rows.begin].values(), true),
                           rows.size(), own);
    };
    if (all_see_all_ || is_quantised(problem_.format.values.storage()) || see_the_same(all) ||
        are_finite(values, intersect(slots_of_any(all), piece), lookahead.paused())) {
      for (Range rows = next_group(all.begin, all.end); !rows.empty();
           rows = next_group(rows.end, all.end)) {
        add(rows, intersect(slots_of_any(rows), piece), lookahead);
      }
      return;
    }
    Lookahead paused = lookahead.paused();
    for (Index row = all.begin; row < all.end; ++row) {
      for (SlotSet left = slot_set(intersect(rows_[row].slots, piece)) & ~rows_[row].holes;
           left != 0;) {
        const int first = std::countr_zero(left);
        const Range run{first, first + std::countr_one(left >> first)};
        add({row, row + 1}, run, paused);
        left &= ~slot_set(run);
      }
    }
  }

 private:
  /// The next rows to multiply together: 8 go as 4 + 4, since 2 alone would wait on latency.
  static Range next_group(Index begin, Index end) {
    const Index left = end - begin;
    if (left <= kMaxRows) return {begin, end};
    return {begin, begin + (left < Index{2} * kMaxRows ? ceil_div(left, 2) : kMaxRows)};
  }

  [[nodiscard]] Product times_values(const std::byte* values, const float* weights, Range slots,
                                     float* sums, bool accumulate) const {
    const Panel& panel = problem_.format.values;
    return {.left = weights,
            .left_floats = kPageTokens,
            .right = values,
            .strip_bytes = panel.strip_bytes(),
            .sums = sums,
            .sums_stride = state_floats(problem_),
            .depth = slots,
            .strips = {0, panel.strips()},
            .accumulate = accumulate};
  }

  [[nodiscard]] bool see_the_same(Range rows) const {
    for (Index row = rows.begin; row < rows.end; ++row) {
      if (rows_[row].slots != rows_[rows.begin].slots || rows_[row].holes != 0) return false;
    }
    return true;
  }

  /// Whether zero weights make nothing but zeros of the values in `slots`.
  [[nodiscard]] bool are_finite(const std::byte* values, Range slots, Lookahead paused) const {
    static constexpr std::array<float, kPageTokens> kZeros{};
    RowBuffer sums;
    for_values_.multiply(times_values(values, kZeros.data(), slots, sums.data(), false), 1, paused);
    int others = 0;
    for (Index i = 0; i < problem_.out.shape[2]; ++i) others += sums[i] == 0 ? 0 : 1;
    return others == 0;
  }

  const Problem& problem_;
  const Scratch& scratch_;
  const Routines& for_keys_;
  const Routines& for_values_;
  Index fetches_per_group_;
  bool all_see_all_ = false;
  std::array<RowInTile, kBlockRows> rows_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
