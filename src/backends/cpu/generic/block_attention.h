#pragma once

#include "backends/cpu/generic/block_rows.h"
#include "backends/cpu/generic/listed_attention.h"
#include "backends/cpu/generic/tile_request.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// Takes one block of rows through its pages. What happens to a row depends on its position and on
/// nothing else: not on the rows beside it, nor on which worker takes which segment.
class BlockAttention {
 public:
  BlockAttention(const Problem& problem, const RowBlock& block, const Scratch& scratch,
                 const Routines& for_keys, const Routines& for_values)
      : problem_(problem),
        block_(block),
        scratch_(scratch),
        grid_(block.sequence->rule(problem.layer)),
        segments_(block.segments(problem)),
        tokens_(block.tokens(problem)),
        total_(problem, scratch.total),
        rows_(problem, block, scratch, for_keys, for_values),
        turns_(tiles().turns(block.rows)) {}

  [[nodiscard]] Index segments() const { return segments_.size(); }

  /// Leaves in `memory` each row's softmax over one segment. Prefetching stops before
  /// `end_segment`, which is another worker's.
  template <class Reader>
  void attend_segment(Reader& reader, Index segment, Index end_segment, float* memory) {
    const SoftmaxStates states(problem_, memory);
    for (Index row = 0; row < block_.size(); ++row) states[row].clear();
    const Index ruled = segments_.ruled_count;
    if (segment >= ruled) return attend_listed(reader, segment - ruled, states);
    last_page_ = grid_.cell_of(segments_.ruled[std::min(end_segment, ruled) - 1].end - 1);
    const Range keys = segments_.ruled[segment];
    rows_.face(keys.begin);
    for (Range pages = grid_.cells_of(keys); !pages.empty();) {
      const Index page = pages.begin;
      const Range span = span_from(reader, pages);
      if (!span.empty()) {
        attend_span(reader, span, states);
      } else if (is_seen_whole(page) && reader.sharing(page, tokens_) == tokens_) {
        attend_whole_page(reader, page, states);
      } else {
        for_each_piece(block_.kv_heads, reader.heads_at_once(), [&](Range heads) {
          for (Range tokens = reader.sharing(page, tokens_); !tokens.empty();
               tokens = reader.sharing(page, {tokens.end, tokens_.end})) {
            attend_page(reader, page, heads, tokens, states);
          }
        });
      }
      pages.begin += std::max<Index>(span.size(), 1);
    }
  }

  /// `start`, `merge_segment` for each segment in order, and `finish` make the output.
  void start() const { rows_.start(total_); }

  void merge_segment(float* memory) const {
    const SoftmaxStates states(problem_, memory);
    for (Index row = 0; row < block_.size(); ++row) total_[row].merge(states[row]);
  }

  void finish() const { rows_.finish(total_); }

 private:
  /// The rows of a KV head that see any of a page, and what they see of it.
  struct Seeing {
    Index kv_head;
    Range rows;
    Range slots;
  };

  template <class Work>
  static SINKWELL_INLINE void for_each_piece(Range all, Index size, const Work& work) {
    for (Index first = all.begin; first < all.end; first += size) work(Range{first, first + size});
  }

  [[nodiscard]] const TileAttention& tiles() const { return rows_.tiles(); }

  template <class Reader>
  [[gnu::noinline]] void attend_listed(Reader& reader, Index segment, SoftmaxStates states) {
    for (Index head = block_.kv_heads.begin; head < block_.kv_heads.end; ++head) {
      for (Index token = tokens_.begin; token < tokens_.end; ++token) {
        ListedAttention(problem_, block_, scratch_, rows_, token, head)
            .attend_segment(reader, segment, states);
      }
    }
  }

  [[nodiscard]] bool is_seen_whole(Index page) const {
    return rows_.all_see_all(grid_.positions_of(page));
  }

  /// The first of `pages` that can go together: each of many rows sees all of the same keys there.
  template <class Reader>
  [[nodiscard]] Range span_from(const Reader& reader, Range pages) const {
    const Index most = tiles().span_pages(block_.rows.size());
    Range span{pages.begin, pages.begin};
    while (span.size() < most && span.end < pages.end && is_seen_whole(span.end) &&
           reader.may_join_span(span.end)) {
      ++span.end;
    }
    return span;
  }

  template <class Reader>
  void attend_span(Reader& reader, Range pages, SoftmaxStates states) {
    rows_.look_at_whole();
    for (Index head = block_.kv_heads.begin; head < block_.kv_heads.end; ++head) {
      Lookahead lookahead =
          reader.open({pages, head, tokens_.end - 1, kAllSlots, pages.size() * turns_, last_page_});
      TileSpan span{.pages = pages.size(), .first_key = grid_.positions_of(pages.begin).begin};
      for (Index i = 0; i < span.pages; ++i) {
        span.keys[i] = reader.keys(i, head, kAllSlots, lookahead);
        span.values[i] = reader.values(i, head, kAllSlots, lookahead);
        span.scales[i] = reader.scales(i);
      }
      tiles().attend_span(span, rows_.of_heads({head, head + 1}), states, lookahead);
    }
  }

  /// Most of decode. Memory is idle between products, so there is as little there as can be.
  template <class Reader>
  [[gnu::noinline, gnu::flatten]] void attend_whole_page(Reader& reader, Index page,
                                                         SoftmaxStates states) {
    rows_.look_at_whole();
    const Index first_key = grid_.positions_of(page).begin;
    TileRequest request{.pages = {page, page + 1},
                        .first_kv_head = 0,
                        .token = tokens_.end - 1,
                        .slots = kAllSlots,
                        .turns = reader.heads_at_once() * turns_,
                        .last_page = last_page_,
                        .takes_in_place = tiles().takes_in_place(block_.rows.size())};
    for_each_piece(block_.kv_heads, reader.heads_at_once(), [&](Range heads) {
      request.first_kv_head = heads.begin;
      Lookahead lookahead = reader.open(request);
      const TileScales scales = reader.scales(0);
      for_each_piece(kAllSlots, reader.slots_at_once(), [&](Range slots) {
        for (Index head = heads.begin; head < heads.end; ++head) {
          Operand keys = reader.keys(0, head, slots, lookahead);
          tiles().score_whole(keys, scales, slots, rows_.of_heads({head, head + 1}), lookahead);
        }
      });
      tiles().fold(rows_.of_heads(heads), first_key, scales, states, lookahead);
      for_each_piece(kAllSlots, reader.slots_at_once(), [&](Range slots) {
        for (Index head = heads.begin; head < heads.end; ++head) {
          Operand values = reader.values(0, head, slots, lookahead);
          tiles().accumulate_whole(values, slots, rows_.of_heads({head, head + 1}), states,
                                   lookahead);
        }
      });
    });
  }

  template <class Reader>
  void attend_page(Reader& reader, Index page, Range heads, Range tokens, SoftmaxStates states) {
    const Range positions = grid_.positions_of(page);
    TileRequest request{{page, page + 1}, heads.begin, tokens.end - 1, {}, 0, last_page_};
    const std::span seeing = seeing_.first(heads.size());
    for (Index head = heads.begin; Seeing& own : seeing) {
      own.kv_head = head++;
      own.rows = rows_.look_at(positions, own.kv_head, tokens);
      own.slots = tiles().slots_of_any(own.rows);
      request.slots = hull(request.slots, own.slots);
      request.turns += tiles().turns(own.rows);
    }
    if (request.slots.empty()) return;

    Lookahead lookahead = reader.open(request);
    const auto for_each_seen = [&](const auto& work) {
      for_each_piece({0, request.slots.end}, reader.slots_at_once(), [&](Range piece) {
        for (const Seeing& own : seeing) {
          const Range slots = intersect(own.slots, piece);
          if (!slots.empty()) work(own, slots);
        }
      });
    };
    for_each_seen([&](const Seeing& own, Range slots) {
      tiles().score(reader.keys(0, own.kv_head, slots, lookahead), reader.scales(0), slots,
                    own.rows, lookahead);
    });
    for (const Seeing& own : seeing) {
      tiles().fold(own.rows, positions.begin, reader.scales(0), states, lookahead);
    }
    for_each_seen([&](const Seeing& own, Range slots) {
      tiles().accumulate(reader.values(0, own.kv_head, slots, lookahead), slots, own.rows, states,
                         lookahead);
    });
  }

  const Problem& problem_;
  const RowBlock& block_;
  const Scratch& scratch_;
  PageGrid grid_;
  BlockSegments segments_;
  Range tokens_;
  SoftmaxStates total_;
  BlockRows rows_;
  /// For one head and one page that is seen whole.
  Index turns_;
  Index last_page_ = 0;
  RowArray<Seeing> seeing_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
