#pragma once

#include "backends/cpu/generic/outlier_scores.h"
#include "backends/cpu/generic/row_array.h"
#include "backends/cpu/generic/tensor_rows.h"
#include "backends/cpu/generic/vector_engine.h"

namespace sinkwell::cpu::SINKWELL_ISA {

constexpr Range kAllSlots{0, kPageTokens};

/// One head's tiles of pages that follow each other.
struct TileSpan {
  Index pages;
  Index first_key;
  std::array<Operand, kSpanPages> keys = {};
  std::array<Operand, kSpanPages> values = {};
  std::array<TileScales, kSpanPages> scales = {};
};

/// Takes tiles into the softmax states of some rows. Any tile can go by `score` and `accumulate`
/// for each piece of its slots in order, with `fold` between them. Those that all rows see whole
/// have shorter ways, with the same bits: `score_whole` and `accumulate_whole`, or `attend_span`.
class TileAttention {
 public:
  /// With `only_scales`, the logit of a key that is seen is its scaled score.
  TileAttention(const Problem& problem, const Scratch& scratch, const Routines& for_keys,
                const Routines& for_values, bool only_scales)
      : problem_(problem),
        scratch_(scratch),
        keys_(for_keys, problem.format.keys),
        values_(for_values, problem.format.values),
        only_scales_(only_scales) {}

  /// Each row's part in the next tile.
  [[nodiscard]] RowInTile& row(Index index) {
    all_see_all_ = false;
    return rows_[index];
  }

  /// Most tiles are seen whole by all of a block's `count` rows, and then cost no work per row.
  void let_all_see_all(Index count) {
    if (std::exchange(all_see_all_, true)) return;
    for (RowInTile& own : rows_.first(count)) {
      own.slots = kAllSlots;
      own.biases = nullptr;
      own.holes = 0;
    }
  }

  /// The slots from the first to the last that any of `rows` sees.
  [[nodiscard]] Range slots_of_any(Range rows) const {
    Range slots;
    for (Index row = rows.begin; row < rows.end; ++row) slots = hull(slots, rows_[row].slots);
    return slots;
  }

  /// For one tile.
  [[nodiscard]] Index turns(Range rows) const {
    return keys_.turns(rows.size()) + values_.turns(rows.size()) + rows.size() * kTurnsPerRow +
           (problem_.layer.outliers.words > 0 ? kOutlierTurns : 0);
  }

  /// The most pages for `attend_span`, which must fit the second-level cache twice over. 0 for few
  /// rows, where memory's own order matters more.
  [[nodiscard]] Index span_pages(Index rows) const {
    constexpr Index kSpanRuns = (Index{320} << 10U) / kRunBytes;
    if (rows < kFewestSpanRows || values_.routines.engine(rows).span_rows == 0) return 0;
    return std::clamp<Index>(kSpanRuns / (keys_.runs + values_.runs), 1, kSpanPages);
  }

  /// Whether so many rows of each head can take a caller's tokens in place.
  [[nodiscard]] bool takes_in_place(Index rows) const {
    return rows <= Index{2} * kMaxRows &&
           keys_.routines.engine(rows).times_keys_in_place != nullptr &&
           values_.routines.engine(rows).times_values_in_place != nullptr;
  }

  /// Whole strips are scored. A hidden key can only spoil its own score, which is masked.
  void score(Operand keys, TileScales scales, Range piece, Range all, Lookahead& lookahead) const {
    const Engine& engine = keys_.routines.engine(all.size());
    keys_.make_ready(engine, keys, {0, keys.panel->rows()}, strips_of(piece), room(), lookahead);
    for_each_group(engine, all, piece, [&](Range rows, Range slots) {
      engine.multiply(times_keys(keys, rows, slots, scores_of(rows.begin)), lookahead);
    });
    add_outliers(scales.keys, all, piece, scores_of(all.begin), lookahead);
  }

  void fold(Range rows, Index first_key, TileScales scales, SoftmaxStates states,
            Lookahead& lookahead) const {
    values_.routines.fold(fold_of(rows, scores_of(rows.begin), first_key, scales, states, true),
                          lookahead);
  }

  /// A hidden slot has the weight zero, which hides any finite value but not a NaN. So rows that
  /// see different slots go together if the values are finite, and otherwise each takes its own.
  void accumulate(const Operand& values, Range piece, Range all, SoftmaxStates states,
                  Lookahead& lookahead) const {
    if (is_quantised(values.panel->storage()) || see_the_same(all) ||
        are_finite(values, piece, lookahead.paused())) {
      add_values(values, piece, all, states, lookahead);
      return;
    }
    Lookahead paused = lookahead.paused();
    for (Index row = all.begin; row < all.end; ++row) {
      const Range slots = intersect(rows_[row].slots, piece);
      if (slots.empty()) continue;
      add_values(rows_[row].holes == 0 ? values : without(rows_[row].holes, values, slots), slots,
                 {row, row + 1}, states, paused);
    }
  }

  SINKWELL_INLINE void score_whole(Operand& keys, TileScales scales, Range piece, Range rows,
                                   Lookahead& lookahead) const {
    const Engine& engine = keys_.routines.engine(rows.size());
    keys_.make_ready(engine, keys, {0, keys.panel->rows()}, strips_of(piece), room(), lookahead);
    (keys.is_in_place() ? engine.times_keys_in_place : engine.multiply)(
        times_keys(keys, rows, piece, scores_of(rows.begin)), lookahead);
    add_outliers(scales.keys, rows, piece, scores_of(rows.begin), lookahead);
  }

  SINKWELL_INLINE void accumulate_whole(Operand& values, Range piece, Range rows,
                                        SoftmaxStates states, Lookahead& lookahead) const {
    const Engine& engine = values_.routines.engine(rows.size());
    values_.make_ready(engine, values, piece, value_strips(), room(), lookahead);
    (values.is_in_place() ? engine.times_values_in_place : engine.multiply)(
        times_values({&values, 1}, scores_of(rows.begin), rows.size(), piece,
                     states[rows.begin].values()),
        lookahead);
  }

  /// A group of rows goes through all the pages while it is in the first-level cache. One page's
  /// scores are folded while the next one's are made, and the weights wait for one long product.
  void attend_span(TileSpan& span, Range all, SoftmaxStates states, Lookahead& lookahead) const {
    const Engine& for_keys = keys_.routines.engine(all.size());
    const Engine& for_values = values_.routines.engine(all.size());
    for (Index i = 0; i < span.pages; ++i) {
      keys_.make_ready(for_keys, span.keys[i], {0, problem_.format.keys.rows()},
                       strips_of(kAllSlots), room(i), lookahead);
      values_.make_ready(for_values, span.values[i], kAllSlots, value_strips(),
                         room(i, Scratch::kConvertedValues), lookahead);
    }
    for (Range rows{all.begin, all.begin}; rows.end < all.end;) {
      // A few rows that are left over go with the group before.
      const bool is_last = all.end - rows.end <= std::min(kSpanRows, for_values.span_rows * 3 / 2);
      rows = {rows.end, is_last ? all.end : rows.end + for_values.span_rows};
      attend_group(span, rows, for_keys, for_values, states, lookahead);
    }
  }

 private:
  /// Keys or values: their routines, and the panel that an engine may convert them to.
  struct Side {
    Side(const Routines& own, const Panel& stored)
        : routines(own),
          converted(own.for_many.converted, stored.rows(), stored.strips() * kStrip, kOrder),
          runs(stored.code_bytes() / kRunBytes) {}

    [[nodiscard]] Index turns(Index rows) const {
      const Engine& engine = routines.engine(rows);
      const Index readings = ceil_div(rows, engine.rows);
      if (engine.convert == nullptr) return readings * runs;
      return runs + readings * converted.code_bytes() / kRunBytes;
    }

    /// In place, since a copy of a fresh operand would wait for every store before it.
    SINKWELL_INLINE void make_ready(const Engine& engine, Operand& operand, Range depth,
                                    Range strips, std::byte* room, Lookahead& lookahead) const {
      if (engine.convert == nullptr) return;
      engine.convert({operand, depth, strips, converted, room}, lookahead);
      operand.panel = &converted;
      operand.first = room;
    }

    const Routines& routines;
    Panel converted;
    Index runs;
  };

  void attend_group(const TileSpan& span, Range rows, const Engine& for_keys,
                    const Engine& for_values, SoftmaxStates states, Lookahead& lookahead) const {
    const auto scores = [&](Index page) { return scores_of(page * rows.size()); };
    const auto add = [&](Range pages) {
      Product product =
          times_values(std::span(span.values).subspan(pages.begin, pages.size()),
                       scores(pages.begin), rows.size(), kAllSlots, states[rows.begin].values());
      product.left_page_stride = rows.size() * kScoresStride;
      for_values.multiply(product, lookahead);
    };
    for_keys.multiply(times_keys(span.keys[0], rows, kAllSlots, scores(0)), lookahead);
    Index first_waiting = 0;
    for (Index page = 0; page < span.pages; ++page) {
      add_outliers(span.scales[page].keys, rows, kAllSlots, scores(page), lookahead);
      Folding folding(values_.routines.fold,
                      fold_of(rows, scores(page), span.first_key + page * kPageTokens,
                              span.scales[page], states, page == 0));
      if (page + 1 < span.pages) {
        Product next = times_keys(span.keys[page + 1], rows, kAllSlots, scores(page + 1));
        next.meanwhile = &folding;
        for_keys.multiply(next, lookahead);
      }
      folding.advance(rows.size(), lookahead);
      if (folding.rows_left() == 0) continue;
      add({std::exchange(first_waiting, page), page});
      folding.allow_rescaling();
      folding.advance(rows.size(), lookahead);
    }
    add({first_waiting, span.pages});
  }

  SINKWELL_INLINE void add_outliers(const void* notes, Range rows, Range slots, float* scores,
                                    Lookahead& lookahead) const {
    const OutlierFormat& format = problem_.layer.outliers;
    if (format.words == 0) return;
    const Index stride = Scratch::query_stride(problem_);
    add_outlier_scores({format, static_cast<const std::byte*>(notes), slots,
                        scratch_.unmixed + rows.begin * stride, stride, scores, rows.size()},
                       lookahead);
  }

  static Range strips_of(Range slots) {
    return {slots.begin / kStrip, ceil_div(slots.end, kStrip)};
  }
  [[nodiscard]] Range value_strips() const { return {0, problem_.format.values.strips()}; }
  [[nodiscard]] float* scores_of(Index row) const { return scratch_.scores + row * kScoresStride; }

  [[nodiscard]] std::byte* room(Index page = 0, Scratch::Room own = Scratch::kConvertedKeys) const {
    return scratch_.panel(page, own);
  }

  /// Rows that see different slots are multiplied a group at a time, over what that group sees.
  template <class Work>
  void for_each_group(const Engine& engine, Range all, Range piece, const Work& work) const {
    for (Range rows{all.begin, all.begin}; rows.end < all.end;) {
      rows = {rows.end, rows.end + next_rows(all.end - rows.end, engine.rows)};
      const Range slots = intersect(slots_of_any(rows), piece);
      if (!slots.empty()) work(rows, slots);
    }
  }

  [[nodiscard]] Product times_keys(const Operand& keys, Range rows, Range slots,
                                   float* scores) const {
    return {.left = scratch_.queries + rows.begin * Scratch::query_stride(problem_),
            .left_floats = Scratch::query_floats(problem_),
            .left_stride = Scratch::query_stride(problem_),
            .rows = rows.size(),
            .right = {&keys, 1},
            .sums = scores,
            .sums_stride = kScoresStride,
            .depth = {0, problem_.format.keys.rows()},
            .strips = strips_of(slots),
            .accumulate = false};
  }

  [[nodiscard]] Product times_values(std::span<const Operand> values, const float* weights,
                                     Index rows, Range slots, float* sums) const {
    return {.left = weights,
            .left_floats = kPageTokens,
            .left_stride = kScoresStride,
            .rows = rows,
            .right = values,
            .sums = sums,
            .sums_stride = state_floats(problem_),
            .depth = slots,
            .strips = value_strips(),
            .accumulate = true};
  }

  /// Makes logits of the scores first, if they need more than scaling.
  [[nodiscard]] Fold fold_of(Range rows, float* scores, Index first_key, TileScales scales,
                             SoftmaxStates states, bool may_rescale) const {
    const RowInTile* in_tile = &rows_[0] + rows.begin;
    if (!only_scales_ || !all_see_all_) {
      put_logits(std::span(std::exchange(in_tile, nullptr), rows.size()), scores,
                 std::exchange(scales.keys, nullptr), first_key);
    }
    return {rows.size(), in_tile, scores, states.from(rows.begin), scales, problem_.lse != nullptr,
            may_rescale};
  }

  void add_values(Operand values, Range piece, Range all, SoftmaxStates states,
                  Lookahead& lookahead) const {
    const Engine& engine = values_.routines.engine(all.size());
    values_.make_ready(engine, values, piece, value_strips(), room(), lookahead);
    for_each_group(engine, all, piece, [&](Range rows, Range slots) {
      engine.multiply(times_values({&values, 1}, scores_of(rows.begin), rows.size(), slots,
                                   states[rows.begin].values()),
                      lookahead);
    });
  }

  [[nodiscard]] bool see_the_same(Range rows) const {
    for (Index row = rows.begin; row < rows.end; ++row) {
      if (rows_[row].slots != rows_[rows.begin].slots || rows_[row].holes != 0) return false;
    }
    return true;
  }

  /// Whether zero weights make nothing but zeros of the values in `slots`.
  [[nodiscard]] bool are_finite(Operand values, Range slots, Lookahead paused) const {
    static constexpr std::array<float, kPageTokens> kZeros{};
    const Engine& engine = values_.routines.engine(1);
    values_.make_ready(engine, values, slots, value_strips(), room(), paused);
    RowBuffer sums;
    Product product = times_values({&values, 1}, kZeros.data(), 1, slots, sums.data());
    product.accumulate = false;
    engine.multiply(product, paused);
    int others = 0;
    for (Index i = 0; i < problem_.out.shape[2]; ++i) others += sums[i] == 0 ? 0 : 1;
    return others == 0;
  }

  /// A copy of the values in `slots`, with zeros for `holes`.
  [[nodiscard]] Operand without(SlotSet holes, const Operand& values, Range slots) const {
    const Panel& panel = problem_.format.values;
    const Index rows = rows_per_group(panel.storage());
    std::byte* copy = room(0, Scratch::kConvertedValues);
    for (Index group = slots.begin / rows; group * rows < slots.end; ++group) {
      const auto is_hole = [&](Index row) { return (holes >> (group * rows + row) & 1U) != 0; };
      const std::uint32_t keep = (is_hole(0) ? 0 : 0xffffU) | (is_hole(rows - 1) ? 0 : 0xffff0000U);
      for (Index strip = 0; strip < panel.strips(); ++strip) {
        for (Index at = 0; at < panel.line_bytes(); at += sizeof keep) {
          store(copy + panel.line(group, strip) + at,
                load<std::uint32_t>(values.line(group, strip) + at) & keep);
        }
      }
    }
    return {&panel, copy};
  }

  const Problem& problem_;
  const Scratch& scratch_;
  Side keys_;
  Side values_;
  bool only_scales_;
  bool all_see_all_ = false;
  RowArray<RowInTile> rows_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
