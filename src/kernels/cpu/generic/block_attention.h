#pragma once

#include "kernels/cpu/generic/logits.h"
#include "kernels/cpu/generic/packing.h"
#include "kernels/cpu/generic/product.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// One arithmetic's instances. Keys pick one and values another, and the two meet per tile.
struct Routines {
  void (*pack_query)(float*, Index);
  void (*multiply)(const Product&, Index);
  void (*fold)(Scaling, const RowInTile*, Range, float*, SoftmaxStates);
};

/// Attention for one block of rows. What happens to a row depends on its position and on nothing
/// else: not on the rows beside it, nor on which worker takes which segment.
class BlockAttention {
 public:
  BlockAttention(const Problem& problem, const RowBlock& block, const Scratch& scratch,
                 const Routines& for_keys, const Routines& for_values)
      : problem_(problem),
        rule_(problem.layer.rule),
        grid_(rule_),
        block_(block),
        scratch_(scratch),
        for_keys_(for_keys),
        for_values_(for_values),
        scaling_(problem),
        segments_(rule_, block.queries(problem)),
        pages_(rule_, block.queries(problem)),
        count_(block.rows.size()),
        total_(problem, scratch.total) {
    Index token = block.rows.begin / problem.group;
    Index member = block.rows.begin % problem.group;
    for (Index row = 0; row < count_; ++row) {
      rows_[row].token = block.sequence->first_token + token;
      rows_[row].position = block.sequence->positions.begin + token;
      rows_[row].head = block.kv_head * problem.group + member;
      if (++member == problem.group) {
        member = 0;
        ++token;
      }
    }
  }

  [[nodiscard]] Index segments() const { return segments_.size(); }

  /// Leaves in `memory` each row's softmax over one segment. Prefetching stops before
  /// `end_segment`, which is another worker's.
  void attend_segment(Index segment, Index end_segment, float* memory) {
    const Index last_page = grid_.cell_of(segments_[end_segment - 1].end - 1);
    const Range keys = segments_[segment];
    const SoftmaxStates states(problem_, memory);
    for (Index row = 0; row < count_; ++row) states[row].clear();
    face(keys.begin);
    const Range pages = grid_.cells_of(keys);
    for (Index page = pages.begin; page < pages.end; ++page) {
      const Tile tile = visible_tile(page, last_page);
      score(tile);
      for_values_.fold(scaling_, in_tile_.data(), tile.rows, scratch_.scores, states);
      accumulate(tile, states);
    }
  }

  /// `start`, `merge_segment` for each segment in order, and `finish` make the output.
  void start() const {
    for (Index row = 0; row < count_; ++row) {
      const bool has_sink = problem_.sinks != nullptr;
      total_[row].clear_to_sink(has_sink ? to_base_2(problem_.sinks[rows_[row].head]) : -kInfinity);
    }
  }

  void merge_segment(Index segment, float* memory) const {
    const Range keys = segments_[segment];
    const SoftmaxStates states(problem_, memory);
    for (Index row = 0; row < count_; ++row) {
      const Range seen = intersect(rule_.keys_around(rows_[row].position, keys.begin), keys);
      if (!seen.empty()) total_[row].merge(states[row]);
    }
  }

  void finish() const {
    for (Index row = 0; row < count_; ++row) {
      const Row& own = rows_[row];
      total_[row].normalise();
      write_row(total_[row].values(), problem_.out, own.token, own.head);
      if (problem_.lse != nullptr) {
        problem_.lse[own.token * problem_.out.shape[1] + own.head] = total_[row].log_sum_exp();
      }
    }
  }

 private:
  struct Row {
    Index token;
    Index head;
    Index position;
    /// Towards the keys that the block faces: where the query stands, and which of them it sees.
    Index apparent_position;
    Range keys;
  };

  struct Tile {
    /// This KV head's part of the page.
    const std::byte* head;
    /// For the last rows to read it.
    Lookahead lookahead;
    /// The rows that see any of it. They are consecutive, since rows are in order of position.
    Range rows;
  };

  enum class Facing : std::uint8_t { nothing, sink_tokens, recent_tokens };

  /// Readies the queries for the sink tokens or for the others, whichever `key` is among.
  void face(Index key) {
    const Facing wanted = rule_.is_sink(key) ? Facing::sink_tokens : Facing::recent_tokens;
    if (facing_ == wanted) return;
    const Index floats = Scratch::query_floats(problem_);
    Rotator rotator(problem_.layer.rotation);
    for (Index row = 0; row < count_; ++row) {
      Row& own = rows_[row];
      own.keys = rule_.keys_around(own.position, key);
      const Index apparent = rule_.apparent_position(own.position, key);
      if (facing_ != Facing::nothing && apparent == own.apparent_position) continue;
      own.apparent_position = apparent;
      float* query = scratch_.queries + row * floats;
      read_row(problem_.query, own.token, own.head, query);
      rotator.rotate(query, apparent);
      for_keys_.pack_query(query, floats);
      const float* slopes = problem_.alibi_slopes;
      in_tile_[row].slope = slopes == nullptr ? 0 : to_base_2(slopes[own.head]);
    }
    facing_ = wanted;
  }

  Tile visible_tile(Index page, Index last_page) {
    const Range positions = grid_.positions_of(page);
    Range seeing{count_, 0};
    for (Index row = 0; row < count_; ++row) {
      in_tile_[row].slots = intersect(rows_[row].keys, positions).shifted(-positions.begin);
      in_tile_[row].distance = rows_[row].apparent_position - positions.begin;
      if (!in_tile_[row].slots.empty()) seeing = {std::min(seeing.begin, row), row + 1};
    }
    const PageView& pages = block_.sequence->pages;
    const Index offset = problem_.format.keys_offset(block_.kv_head);
    const auto later = [&](Index steps) {
      return pages[std::min(pages_.after(page, steps), last_page)] + offset;
    };
    return {later(0), Lookahead(later(1), later(2), problem_.format.head_bytes), seeing};
  }

  /// The slots that any of `rows` sees.
  [[nodiscard]] Range slots_of_any(Range rows) const {
    return {in_tile_[rows.begin].slots.begin, in_tile_[rows.end - 1].slots.end};
  }

  /// The next rows to multiply together: 8 go as 4 + 4, since 2 alone would wait on latency.
  static Range next_group(Index begin, Index end) {
    const Index left = end - begin;
    if (left <= kMaxRows) return {begin, end};
    return {begin, begin + (left < Index{2} * kMaxRows ? ceil_div(left, 2) : kMaxRows)};
  }

  /// Whole strips are scored. A hidden key can only spoil its own score, which is masked.
  void score(const Tile& tile) const {
    const Panel& panel = problem_.format.keys;
    const Index floats = Scratch::query_floats(problem_);
    for (Range rows = next_group(tile.rows.begin, tile.rows.end); !rows.empty();
         rows = next_group(rows.end, tile.rows.end)) {
      const Range slots = slots_of_any(rows);
      for_keys_.multiply({.left = scratch_.queries + rows.begin * floats,
                          .left_stride = floats,
                          .right = tile.head,
                          .strip_bytes = panel.strip_bytes(),
                          .lookahead = rows.end == tile.rows.end ? &tile.lookahead : nullptr,
                          .offset_in_tile = 0,
                          .sums = scratch_.scores + rows.begin * kPageTokens,
                          .sums_stride = kPageTokens,
                          .depth = {0, panel.rows()},
                          .strips = {slots.begin / kStrip, ceil_div(slots.end, kStrip)},
                          .accumulate = false},
                         rows.size());
    }
  }

  /// A zero weight would not hide a NaN, so each row multiplies exactly the values that it sees:
  /// those that its whole group sees together with the group, and the ragged ends alone.
  void accumulate(const Tile& tile, SoftmaxStates states) const {
    const PageFormat& format = problem_.format;
    const bool in_keys = problem_.layer.spec.values_in_keys;
    const std::byte* values = in_keys ? scratch_.values : tile.head + format.keys.bytes();
    if (in_keys) {
      packer_for(format.keys)
          .values_from_keys(format, tile.head, slots_of_any(tile.rows), scratch_.values);
    }
    const auto add = [&](Range rows, Range slots) {
      if (slots.empty()) return;
      for_values_.multiply(
          {.left = scratch_.scores + rows.begin * kPageTokens,
           .left_stride = kPageTokens,
           .right = values,
           .strip_bytes = format.values.strip_bytes(),
           .lookahead = rows.end == tile.rows.end && !in_keys ? &tile.lookahead : nullptr,
           .offset_in_tile = in_keys ? 0 : format.keys.bytes(),
           .sums = states[rows.begin].values(),
           .sums_stride = states.stride(),
           .depth = slots,
           .strips = {0, format.values.strips()},
           .accumulate = true},
          rows.size());
    };
    for (Range rows = next_group(tile.rows.begin, tile.rows.end); !rows.empty();
         rows = next_group(rows.end, tile.rows.end)) {
      const Range first = in_tile_[rows.begin].slots;
      const Range last = in_tile_[rows.end - 1].slots;
      if (first == last) {
        add(rows, first);
        continue;
      }
      // Cuts fall between the panel's groups of rows, so a pair is never taken in two steps.
      const Index unit = rows_per_group(format.values.storage());
      const Index begin = round_up(last.begin, unit);
      const Index end = std::max(begin, round_down(first.end, unit));
      for (Index row = rows.begin; row < rows.end; ++row) {
        add({row, row + 1}, intersect(in_tile_[row].slots, {0, begin}));
      }
      add(rows, {begin, end});
      for (Index row = rows.begin; row < rows.end; ++row) {
        add({row, row + 1}, intersect(in_tile_[row].slots, {end, kPageTokens}));
      }
    }
  }

  const Problem& problem_;
  const Rule& rule_;
  PageGrid grid_;
  const RowBlock& block_;
  const Scratch& scratch_;
  const Routines& for_keys_;
  const Routines& for_values_;
  Scaling scaling_;
  VisibleSegments segments_;
  VisiblePages pages_;
  Index count_;
  SoftmaxStates total_;
  Facing facing_ = Facing::nothing;
  std::array<Row, kBlockRows> rows_;
  std::array<RowInTile, kBlockRows> in_tile_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
