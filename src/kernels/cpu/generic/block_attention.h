#pragma once

#include "kernels/cpu/generic/mask_reader.h"
#include "kernels/cpu/generic/mixing.h"
#include "kernels/cpu/generic/rope.h"
#include "kernels/cpu/generic/tile_attention.h"
#include "kernels/cpu/generic/tile_request.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// Attention for one block of rows. What happens to a row depends on its position and on nothing
/// else: not on the rows beside it, nor on which worker takes which segment.
class BlockAttention {
 public:
  BlockAttention(const Problem& problem, const RowBlock& block, const Scratch& scratch,
                 const Routines& for_keys, const Routines& for_values)
      : problem_(problem),
        entry_(block.sequence->entry),
        slopes_(entry_ != nullptr && entry_->alibi_slopes ? entry_->alibi_slopes->data()
                                                          : problem.alibi_slopes),
        rule_(block.sequence->rule(problem.layer)),
        grid_(rule_),
        block_(block),
        scratch_(scratch),
        for_keys_(for_keys),
        segments_(block.segments(problem)),
        tiles_(problem, scratch, for_keys, for_values, slopes_ == nullptr && problem.softcap == 0),
        count_(block.size()),
        total_(problem, scratch.total) {
    Row* row = &rows_[0];
    for (Index kv_head = block.kv_heads.begin; kv_head < block.kv_heads.end; ++kv_head) {
      Index token = block.rows.begin / problem.group;
      Index member = block.rows.begin % problem.group;
      for (Index i = 0; i < block.rows.size(); ++i, ++row) {
        row->token = block.sequence->first_token + token;
        row->position = block.sequence->position_of(token);
        row->kv_head = kv_head;
        row->head = kv_head * problem.group + member;
        if (++member == problem.group) {
          member = 0;
          ++token;
        }
      }
    }
  }

  [[nodiscard]] Index segments() const { return segments_.size(); }

  /// Leaves in `memory` each row's softmax over one segment. Prefetching stops before
  /// `end_segment`, which is another worker's.
  template <class Reader>
  void attend_segment(Reader& reader, Index segment, Index end_segment, float* memory) {
    const Index last_page = grid_.cell_of(segments_[end_segment - 1].end - 1);
    const Range keys = segments_[segment];
    const SoftmaxStates states(problem_, memory);
    for (Index row = 0; row < count_; ++row) states[row].clear();
    face(keys.begin);
    const Range all = block_.tokens(problem_);
    for (Range pages = grid_.cells_of(keys); !pages.empty();) {
      const Range span = seen_whole(reader, pages);
      for (Range heads = Range{0, reader.heads_at_once()}.shifted(block_.kv_heads.begin);
           heads.begin < block_.kv_heads.end; heads = heads.shifted(heads.size())) {
        if (!span.empty()) {
          attend_span(reader, span, heads.begin, last_page, states);
          continue;
        }
        for (Range tokens = reader.sharing(pages.begin, all); !tokens.empty();
             tokens = reader.sharing(pages.begin, {tokens.end, all.end})) {
          attend_page(reader, pages.begin, heads, tokens, last_page, states);
        }
      }
      pages.begin += std::max<Index>(span.size(), 1);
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
      prefetch_ahead(problem_.out, row);
      unmix(total_[row].values(), problem_.format.value_channels);
      total_[row].normalise(entry_ == nullptr ? 1 : scale_of(entry_->value_scales, own.kv_head));
      write_row(total_[row].values(), row_of(problem_.out, own.token, own.head));
      if (problem_.lse != nullptr) {
        problem_.lse[own.token * problem_.out.shape[1] + own.head] = total_[row].log_sum_exp();
      }
    }
  }

 private:
  struct Row {
    Index token;
    Index kv_head;
    Index head;
    Index position;
    /// Which it sees of the keys that the block faces.
    Range keys;
  };

  /// The rows of a KV head that see any of a page, and what they see of it.
  struct Seeing {
    Index kv_head;
    Range rows;
    Range slots;
  };

  enum class Facing : std::uint8_t { nothing, sink_tokens, recent_tokens };

  /// The first of `pages` that can go together: each of many rows sees all of the same keys there.
  template <class Reader>
  [[nodiscard]] Range seen_whole(const Reader& reader, Range pages) const {
    const Index most = tiles_.span_pages(block_.rows.size());
    Range span{pages.begin, pages.begin};
    while (span.size() < most && span.end < pages.end &&
           all_see_all(grid_.positions_of(span.end)) && reader.may_join_span(span.end)) {
      ++span.end;
    }
    return span;
  }

  [[nodiscard]] bool all_see_all(Range positions) const {
    return intersect(seen_by_all_, positions).size() == kPageTokens;
  }

  template <class Reader>
  void attend_span(Reader& reader, Range pages, Index kv_head, Index last_page,
                   SoftmaxStates states) {
    constexpr Range kAll{0, kPageTokens};
    const Range tokens = block_.tokens(problem_);
    const Range rows = look_at(grid_.positions_of(pages.begin), kv_head, tokens);
    Lookahead lookahead = reader.open(
        {pages, kv_head, tokens.end - 1, kAll, pages.size() * tiles_.turns(rows), last_page});
    TileSpan span{.pages = pages.size(), .first_key = grid_.positions_of(pages.begin).begin};
    for (Index i = 0; i < span.pages; ++i) {
      span.keys[i] = reader.keys(i, kv_head, kAll, lookahead);
      span.values[i] = reader.values(i, kv_head, kAll, lookahead);
      span.scales[i] = reader.scales(i);
    }
    tiles_.attend_whole(span, rows, states, lookahead);
  }

  template <class Reader>
  void attend_page(Reader& reader, Index page, Range heads, Range tokens, Index last_page,
                   SoftmaxStates states) {
    const Range positions = grid_.positions_of(page);
    TileRequest request{{page, page + 1}, heads.begin, tokens.end - 1, {}, 0, last_page};
    const std::span seeing = seeing_.first(heads.size());
    for (Index head = heads.begin; Seeing& own : seeing) {
      own.kv_head = head++;
      own.rows = look_at(positions, own.kv_head, tokens);
      own.slots = tiles_.slots_of_any(own.rows);
      request.slots = hull(request.slots, own.slots);
      request.turns += tiles_.turns(own.rows);
    }
    if (request.slots.empty()) return;
    request.takes_in_place = tiles_.takes_in_place(block_.rows.size());

    Lookahead lookahead = reader.open(request);
    const auto for_each_piece = [&](const auto& work) {
      for (Range piece{0, reader.slots_at_once()}; piece.begin < request.slots.end;
           piece = piece.shifted(piece.size())) {
        for (const Seeing& own : seeing) {
          const Range slots = intersect(own.slots, piece);
          if (!slots.empty()) work(own, slots);
        }
      }
    };
    for_each_piece([&](const Seeing& own, Range slots) {
      tiles_.score(reader.keys(0, own.kv_head, slots, lookahead), slots, own.rows, lookahead);
    });
    for (const Seeing& own : seeing) {
      tiles_.fold(own.rows, positions.begin, reader.scales(0), states, lookahead);
    }
    for_each_piece([&](const Seeing& own, Range slots) {
      tiles_.accumulate(reader.values(0, own.kv_head, slots, lookahead), slots, own.rows, states,
                        lookahead);
    });
  }

  /// Readies the queries for the sink tokens or for the others, whichever `key` is among.
  void face(Index key) {
    const Facing wanted = rule_.is_sink(key) ? Facing::sink_tokens : Facing::recent_tokens;
    if (facing_ == wanted) return;
    const Index floats = Scratch::query_floats(problem_);
    const Channels channels = problem_.format.key_channels;
    seen_by_all_ = {0, kMaxLength};
    Rotator rotator(problem_.layer.rotation);
    for (Index row = 0; row < count_; ++row) {
      Row& own = rows_[row];
      own.keys = rule_.keys_around(own.position, key);
      seen_by_all_ = intersect(seen_by_all_, intersect(own.keys, unmasked_keys(own)));
      const Index apparent = rule_.apparent_position(own.position, key);
      if (facing_ != Facing::nothing && apparent == tiles_.row(row).position) continue;
      prefetch_ahead(problem_.query, row);
      float* query = scratch_.queries + row * Scratch::query_stride(problem_);
      double scale = problem_.scale * static_cast<double>(channels.block) * read_query(own, query);
      std::fill(query + round_up(channels.count, kStrip), query + floats, 0.0F);
      rotator.rotate(query, apparent);
      mix(query, channels);
      scale *= for_keys_.pack(query, floats);
      tiles_.row(row) = {.scaling = Scaling(scale, problem_.softcap),
                         .slope = slopes_ == nullptr ? 0 : to_base_2(slopes_[own.head]),
                         .position = apparent,
                         .slots = {},
                         .biases = nullptr,
                         .holes = 0};
    }
    facing_ = wanted;
  }

  template <class Void>
  SINKWELL_INLINE void prefetch_ahead(const BasicTensor<Void>& tensor, Index row) const {
    constexpr Index kRowsAhead = 4;
    if (row + kRowsAhead >= count_) return;
    prefetch_row(row_of(tensor, rows_[row + kRowsAhead].token, rows_[row + kRowsAhead].head));
  }

  /// A run of keys that a row's mask is known to leave as they are.
  [[nodiscard]] Range unmasked_keys(const Row& own) const {
    const SequenceView& sequence = *block_.sequence;
    if (sequence.mask == nullptr) return {0, kMaxLength};
    if (sequence.mask_tiles == nullptr) return {};
    const auto& planned = sequence.mask_tiles->row(own.token - sequence.first_token, own.head);
    return planned.has_holes || planned.has_biases ? Range{} : planned.keys;
  }

  /// Returns the factor that its products with stored keys lack.
  float read_query(const Row& own, float* query) const {
    const auto given = row_of(problem_.query, own.token, own.head);
    const float key_scale = entry_ == nullptr ? 1 : scale_of(entry_->key_scales, own.kv_head);
    if (entry_ == nullptr || !problem_.borrowed->value_query) {
      read_row(given, query);
      return key_scale;
    }
    const float value_scale = scale_of(entry_->value_scales, own.kv_head);
    RowBuffer both;
    read_rows(given, row_of(*problem_.borrowed->value_query, own.token, own.head), both);
    for (Index i = 0; i < round_up(problem_.format.key_channels.count, kStrip); ++i) {
      query[i] = both[i] * (i < given.size ? key_scale : value_scale);
    }
    return 1;
  }

  /// Tells one head's rows of `tokens` what they see of a page, and returns those that see any.
  Range look_at(Range positions, Index kv_head, Range tokens) {
    const Index first = (kv_head - block_.kv_heads.begin) * block_.rows.size();
    const Range rows =
        intersect({tokens.begin * problem_.group, tokens.end * problem_.group}, block_.rows)
            .shifted(first - block_.rows.begin);
    if (all_see_all(positions)) {
      tiles_.let_all_see_all(count_);
      return rows;
    }
    for (Index row = rows.begin; row < rows.end; ++row) {
      tiles_.row(row).slots = intersect(rows_[row].keys, positions).shifted(-positions.begin);
    }
    if (block_.sequence->mask != nullptr) apply_mask(positions.begin, rows);
    Range seeing = rows;
    while (!seeing.empty() && tiles_.row(seeing.begin).slots.empty()) ++seeing.begin;
    while (!seeing.empty() && tiles_.row(seeing.end - 1).slots.empty()) --seeing.end;
    return seeing;
  }

  void apply_mask(Index first_key, Range rows) {
    MaskReader reader(*block_.sequence);
    for (Index row = rows.begin; row < rows.end; ++row) {
      RowInTile& own = tiles_.row(row);
      if (own.slots.empty()) continue;
      reader.apply(rows_[row].token - block_.sequence->first_token, rows_[row].head, first_key, own,
                   scratch_.biases + row * kPageTokens);
    }
  }

  const Problem& problem_;
  const borrowed::Entry* entry_;
  const float* slopes_;
  Rule rule_;
  PageGrid grid_;
  const RowBlock& block_;
  const Scratch& scratch_;
  const Routines& for_keys_;
  VisibleSegments segments_;
  TileAttention tiles_;
  Index count_;
  SoftmaxStates total_;
  Facing facing_ = Facing::nothing;
  Range seen_by_all_;
  RowArray<Row> rows_;
  RowArray<Seeing> seeing_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
