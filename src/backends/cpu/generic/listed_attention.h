#pragma once

#include "backends/cpu/generic/block_rows.h"
#include "backends/cpu/generic/listed_tile.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// Takes the rows of one token and KV head through its listed keys. Tiles and segments are cut by
/// a key's place among those, so the bits depend on the set of keys and on nothing else.
class ListedAttention {
 public:
  ListedAttention(const Problem& problem, const RowBlock& block, const Scratch& scratch,
                  BlockRows& rows, Index token, Index kv_head)
      : problem_(problem),
        scratch_(scratch),
        sequence_(*block.sequence),
        block_rows_(rows),
        rows_(rows.of_tokens(kv_head, {token, token + 1})),
        token_(token),
        kv_head_(kv_head),
        position_(sequence_.position_of(token)),
        by_strips_(problem.layer.spec.recall && problem.layer.spec.streaming) {}

  /// `segment` counts those of the list.
  template <class Reader>
  void attend_segment(Reader& reader, Index segment, SoftmaxStates states) {
    ListedKeys keys(problem_.listable(sequence_, position_),
                    scratch_.lists.ids(sequence_.first_token + token_, kv_head_));
    keys.skip(segment * kSegmentTokens);
    std::array<ListedTile, 2> both;
    ListedTile* tile = both.data();
    ListedTile* next = tile + 1;
    tile->fill(keys, problem_.layer.rule, kSegmentTokens);
    for (Index left = kSegmentTokens; tile->size() > 0; std::swap(tile, next)) {
      left -= tile->size();
      next->fill(keys, problem_.layer.rule, left);
      const Range slots{0, tile->size()};
      Lookahead lookahead =
          reader.gather({*tile, *next, kv_head_, token_, by_strips_, tiles().turns(rows_)});
      score(reader, *tile, lookahead);
      tiles().fold(rows_, 0, reader.scales(0), states, lookahead);
      tiles().accumulate(reader.values(0, kv_head_, slots, lookahead), slots, rows_, states,
                         lookahead);
    }
  }

 private:
  [[nodiscard]] const TileAttention& tiles() const { return block_rows_.tiles(); }

  [[nodiscard]] Index position_for(Index key) const {
    return problem_.selection != nullptr
               ? problem_.layer.rule.apparent_position(position_, key)
               : position_for_recalled(problem_.layer.spec, position_, key);
  }

  template <class Reader>
  void score(Reader& reader, const ListedTile& tile, Lookahead& lookahead) {
    const Index each = by_strips_ ? kRecallBlock : kPageTokens;
    std::array<Index, kPageTokens> positions;
    tile.put_positions(positions);
    for (Index first = 0; first < tile.size(); first += each) {
      const Range slots{first, std::min(first + each, tile.size())};
      const Index apparent = position_for(positions[first]);
      if (std::exchange(faced_, apparent) != apparent) face(first);
      block_rows_.look_at_listed(rows_, apparent, positions, slots);
      tiles().score(reader.listed_keys(kv_head_, slots, lookahead), reader.scales(0), slots, rows_,
                    lookahead);
    }
  }

  /// Turned queries may be packed in another unit, in which the tile's `scored` slots must be too.
  void face(Index scored) {
    Rotator rotator(problem_.layer.rotation);
    for (Index row = rows_.begin; row < rows_.end; ++row) {
      const double unit = block_rows_.make_ready(row, faced_, rotator);
      const double before = std::exchange(units_[row], unit);
      if (scored == 0 || before == unit) continue;
      float* scores = scratch_.scores + row * kScoresStride;
      const auto factor = static_cast<float>(before / unit);
      for (Index i = 0; i < scored; i += kLanes) store(scores + i, load(scores + i) * factor);
    }
  }

  const Problem& problem_;
  const Scratch& scratch_;
  const SequenceView& sequence_;
  BlockRows& block_rows_;
  Range rows_;
  Index token_;
  Index kv_head_;
  Index position_;
  /// A recalled block is a strip, and with streaming positions each has the queries turned for it.
  bool by_strips_;
  /// Where the packed queries stand.
  Index faced_ = std::numeric_limits<Index>::min();
  std::array<double, kBlockRows> units_{};
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
