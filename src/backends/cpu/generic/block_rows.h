#pragma once

#include "backends/cpu/generic/mask_reader.h"
#include "backends/cpu/generic/mixing.h"
#include "backends/cpu/generic/rope.h"
#include "backends/cpu/generic/tile_attention.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// A block's rows: their queries, what each sees of a page, and their output.
class BlockRows {
 public:
  BlockRows(const Problem& problem, const RowBlock& block, const Scratch& scratch,
            const Routines& for_keys, const Routines& for_values)
      : problem_(problem),
        slopes_(block.sequence->alibi_slopes != nullptr ? block.sequence->alibi_slopes
                                                        : problem.alibi_slopes),
        rule_(block.sequence->rule(problem.layer)),
        block_(block),
        scratch_(scratch),
        for_keys_(for_keys),
        tiles_(problem, scratch, for_keys, for_values, slopes_ == nullptr && problem.softcap == 0),
        count_(block.size()) {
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

  /// It knows each row's part in the tile that was last looked at.
  [[nodiscard]] const TileAttention& tiles() const { return tiles_; }

  [[nodiscard]] Range of_heads(Range kv_heads) const {
    kv_heads = kv_heads.shifted(-block_.kv_heads.begin);
    return {kv_heads.begin * block_.rows.size(), kv_heads.end * block_.rows.size()};
  }

  [[nodiscard]] Range of_tokens(Index kv_head, Range tokens) const {
    const Index first = (kv_head - block_.kv_heads.begin) * block_.rows.size();
    return intersect({tokens.begin * problem_.group, tokens.end * problem_.group}, block_.rows)
        .shifted(first - block_.rows.begin);
  }

  void start(SoftmaxStates total) const {
    for (Index row = 0; row < count_; ++row) {
      const bool has_sink = problem_.sinks != nullptr;
      total[row].clear_to_sink(has_sink ? to_base_2(problem_.sinks[rows_[row].head]) : -kInfinity);
    }
  }

  void finish(SoftmaxStates total) const {
    for (Index row = 0; row < count_; ++row) {
      const Row& own = rows_[row];
      prefetch_ahead(problem_.out, row);
      unmix(total[row].values(), problem_.format.value_channels);
      total[row].normalise(block_.sequence->value_scales[own.kv_head]);
      write_row(total[row].values(), row_of(problem_.out, own.token, own.head));
      if (problem_.lse != nullptr) {
        problem_.lse[own.token * problem_.out.shape[1] + own.head] = total[row].log_sum_exp();
      }
    }
  }

  /// Readies the queries for the sink tokens or for the others, whichever `key` is among.
  void face(Index key) {
    const Facing wanted = rule_.is_sink(key) ? Facing::sink_tokens : Facing::recent_tokens;
    if (facing_ == wanted) return;
    const bool are_ready = facing_ != Facing::nothing;
    seen_by_all_ = {0, kMaxLength};
    Rotator rotator(problem_.layer.rotation);
    for (Index row = 0; row < count_; ++row) {
      Row& own = rows_[row];
      own.keys = rule_.keys_around(own.position, key);
      seen_by_all_ = intersect(seen_by_all_, intersect(own.keys, unmasked_keys(own)));
      const Index apparent = rule_.apparent_position(own.position, key);
      if (are_ready && apparent == tiles_.row(row).position) continue;
      prefetch_ahead(problem_.query, row);
      make_ready(row, apparent, rotator);
    }
    facing_ = wanted;
  }

  /// Packs a row's query as it is at `position`. Returns the unit of its products with stored keys.
  double make_ready(Index row, Index position, Rotator& rotator) {
    const Index floats = Scratch::query_floats(problem_);
    const Channels channels = problem_.format.key_channels;
    const Row& own = rows_[row];
    float* query = scratch_.queries + row * Scratch::query_stride(problem_);
    double scale = problem_.scale * static_cast<double>(channels.block) * read_query(own, query);
    std::fill(query + round_up(channels.count, kStrip), query + floats, 0.0F);
    rotator.rotate(query, position);
    const Index kept = problem_.layer.outliers.words > 0 ? channels.count : 0;
    float* unmixed = scratch_.unmixed + (kept > 0 ? query - scratch_.queries : 0);
    for (Index i = 0; i < kept; i += kLanes) store(unmixed + i, load(query + i));
    mix(query, channels);
    const double unit = for_keys_.pack(query, floats);
    if (kept > 0 && unit > 0) {
      // In two halves, since no float holds the inverse of a tiny unit.
      const auto half =
          static_cast<float>(1 / __builtin_sqrt(unit * static_cast<double>(channels.block)));
      for (Index i = 0; i < kept; i += kLanes) store(unmixed + i, load(unmixed + i) * half * half);
    }
    scale *= unit;
    tiles_.row(row) = {.scaling = Scaling(scale, problem_.softcap),
                       .slope = slopes_ == nullptr ? 0 : to_base_2(slopes_[own.head]),
                       .position = position,
                       .slots = {},
                       .biases = nullptr,
                       .holes = 0};
    facing_ = Facing::nothing;
    return scale;
  }

  [[nodiscard]] bool all_see_all(Range positions) const {
    return intersect(seen_by_all_, positions).size() == kPageTokens;
  }

  /// In place of `look_at`, where all see all.
  void look_at_whole() { tiles_.let_all_see_all(count_); }

  /// Tells one head's rows of `tokens` what they see of a page, and returns those that see any.
  Range look_at(Range positions, Index kv_head, Range tokens) {
    const Range rows = of_tokens(kv_head, tokens);
    for (Index row = rows.begin; row < rows.end; ++row) {
      tiles_.row(row).slots = intersect(rows_[row].keys, positions).shifted(-positions.begin);
    }
    if (block_.sequence->mask != nullptr) apply_mask(positions.begin, rows);
    Range seeing = rows;
    while (!seeing.empty() && tiles_.row(seeing.begin).slots.empty()) ++seeing.begin;
    while (!seeing.empty() && tiles_.row(seeing.end - 1).slots.empty()) --seeing.end;
    return seeing;
  }

  /// Has `rows` see a tile of listed keys up to the end of `slots`, and those from `position`.
  void look_at_listed(Range rows, Index position, std::span<const Index> keys, Range slots) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      RowInTile& own = tiles_.row(row);
      own.slots = {0, slots.end};
      if (slopes_ == nullptr) continue;
      float* biases = scratch_.biases + row * kPageTokens;
      const float slope = to_base_2(slopes_[rows_[row].head]);
      for (Index slot = slots.begin; slot < slots.end; ++slot) {
        biases[slot] = -slope * static_cast<float>(std::abs(position - keys[slot]));
      }
      own.slope = 0;
      own.biases = biases;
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

  enum class Facing : std::uint8_t { nothing, sink_tokens, recent_tokens };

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
    const float key_scale = block_.sequence->key_scales[own.kv_head];
    if (problem_.caller == nullptr || !problem_.caller->value_query) {
      read_row(given, query);
      return key_scale;
    }
    const float value_scale = block_.sequence->value_scales[own.kv_head];
    RowBuffer both;
    read_rows(given, row_of(*problem_.caller->value_query, own.token, own.head), both);
    for (Index i = 0; i < round_up(problem_.format.key_channels.count, kStrip); ++i) {
      query[i] = both[i] * (i < given.size ? key_scale : value_scale);
    }
    return 1;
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
  const float* slopes_;
  Rule rule_;
  const RowBlock& block_;
  const Scratch& scratch_;
  const Routines& for_keys_;
  TileAttention tiles_;
  Index count_;
  Facing facing_ = Facing::nothing;
  Range seen_by_all_;
  RowArray<Row> rows_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
