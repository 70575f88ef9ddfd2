#pragma once

#include "kernels/cpu/generic/page_reader.h"
#include "kernels/cpu/generic/rope.h"
#include "kernels/cpu/generic/tile_attention.h"

namespace sinkwell::cpu::SINKWELL_ISA {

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
        segments_(rule_, block.queries(problem)),
        reader_(problem, block, scratch),
        tiles_(problem, scratch, for_keys, for_values),
        count_(block.rows.size()),
        total_(problem, scratch.total) {
    Index token = block.rows.begin / problem.group;
    Index member = block.rows.begin % problem.group;
    for (Index row = 0; row < count_; ++row) {
      rows_[row].token = block.sequence->first_token + token;
      rows_[row].position = block.sequence->position_of(token);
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
    const Range all = block_.tokens(problem_);
    for (Index page = pages.begin; page < pages.end; ++page) {
      for (Range tokens = reader_.sharing(page, all); !tokens.empty();
           tokens = reader_.sharing(page, {tokens.end, all.end})) {
        const Range rows = look_at(page, tokens);
        if (rows.empty()) continue;
        const Range slots = tiles_.slots_of_any(rows);
        tiles_.attend(reader_.read(page, tokens.end - 1, slots, last_page), rows, states);
      }
    }
  }

  /// `start`, `merge_segment` for each segment in order, and `finish` make the output.
  void start() const {
    for (Index row = 0; row < count_; ++row) {
      const bool has_sink = problem_.sinks != nullptr;
      total_[row].clear_to_sink(has_sink ? to_base_2(problem_.sinks[rows_[row].head]) : -kInfinity);
    }
  }

  void merge_segment(float* memory) const {
    const SoftmaxStates states(problem_, memory);
    for (Index row = 0; row < count_; ++row) total_[row].merge(states[row]);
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
      tiles_.row(row).slope = slopes == nullptr ? 0 : to_base_2(slopes[own.head]);
    }
    facing_ = wanted;
  }

  /// Tells the rows of `tokens` what they see of a page, and returns those that see any of it.
  Range look_at(Index page, Range tokens) {
    const Range positions = grid_.positions_of(page);
    const Range rows =
        intersect({tokens.begin * problem_.group, tokens.end * problem_.group}, block_.rows)
            .shifted(-block_.rows.begin);
    Range seeing;
    for (Index row = rows.begin; row < rows.end; ++row) {
      RowInTile& own = tiles_.row(row);
      own.slots = intersect(rows_[row].keys, positions).shifted(-positions.begin);
      own.distance = rows_[row].apparent_position - positions.begin;
      if (!own.slots.empty()) seeing = hull(seeing, {row, row + 1});
    }
    return seeing;
  }

  const Problem& problem_;
  const Rule& rule_;
  PageGrid grid_;
  const RowBlock& block_;
  const Scratch& scratch_;
  const Routines& for_keys_;
  VisibleSegments segments_;
  PageReader reader_;
  TileAttention tiles_;
  Index count_;
  SoftmaxStates total_;
  Facing facing_ = Facing::nothing;
  std::array<Row, kBlockRows> rows_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
