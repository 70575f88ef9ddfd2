#pragma once

#include "backends/cpu/generic/block_packing.h"
#include "backends/cpu/generic/fp8_rows.h"
#include "backends/cpu/generic/listed_tile.h"
#include "backends/cpu/generic/tensor_rows.h"
#include "backends/cpu/generic/tile_request.h"

namespace sinkwell::cpu::SINKWELL_ISA {

struct StripPacker {
  /// The element type of the rows that it takes.
  DType dtype;
  void (*put_keys)(ScatteredRows, const Panel&, std::byte*, Index, Lookahead&);
  void (*put_values)(ScatteredRows, const Panel&, std::byte*, Index, Lookahead&);
};

template <class Packed>
constexpr StripPacker kStripPacker{Packed::kDType, &Packed::put_keys, &Packed::put_values};

inline const StripPacker& strip_packer_for(const Panel& panel) {
  if (is_quantised(panel.storage())) {
    return panel.storage() == Storage::int8
               ? kStripPacker<BlockPacking<Storage::int8, DType::q8_0>>
               : kStripPacker<BlockPacking<Storage::int4, DType::q4_0>>;
  }
  if (panel.storage() == Storage::f32) return kStripPacker<StripPacking<Storage::f32, DType::f32>>;
  return panel.storage() == Storage::f16 ? kStripPacker<StripPacking<Storage::f16, DType::f16>>
                                         : kStripPacker<StripPacking<Storage::bf16, DType::bf16>>;
}

/// Supplies a block with panels from a caller's keys and values, by packing them into scratch.
///
/// A token's heads mostly lie side by side. So a block of several heads goes through a page in
/// pieces of two strips of tokens, for each head in turn: memory is read in its own order, and what
/// is packed stays in the first-level cache.
class BorrowedReader {
 public:
  BorrowedReader(const Problem& problem, const RowBlock& block, const Scratch& scratch)
      : format_(problem.format),
        caller_(*problem.caller),
        sequence_(*block.sequence),
        scratch_(scratch),
        keys_(caller_.key_pages, format_.keys, &Places::keys, caller_.value_query.has_value()),
        values_(caller_.value_pages, format_.values, &Places::values, false),
        heads_(block.kv_heads),
        piece_(heads_.size() > 1 && !has_blocks() ? kInPlaceMultiple : kPageTokens),
        grid_(problem.layer.rule),
        visible_(block.sequence->rule(problem.layer), block.queries(problem)) {}

  [[nodiscard]] Index heads_at_once() const { return heads_.size(); }
  [[nodiscard]] Index slots_at_once() const { return piece_; }

  /// All tokens find the same keys in a page.
  [[nodiscard]] static Range sharing(Index /*page*/, Range tokens) { return tokens; }

  /// A span goes a head at a time, which is not the order of most callers' memory.
  [[nodiscard]] bool may_join_span(Index /*page*/) const { return heads_.size() == 1; }

  Lookahead open(const TileRequest& request) {
    first_page_ = request.pages.begin;
    in_place_ = request.takes_in_place && keys_.may_stay && values_.may_stay;
    const Index packed = in_place_ ? 0 : format_.keys.code_bytes() + format_.values.code_bytes();
    const Index widening =
        kPageTokens * ((keys_.widen == nullptr ? 0 : 1) + (values_.widen == nullptr ? 0 : 1));
    const Index packing = request.pages.size() * heads_.size() * (packed / kRunBytes + widening);
    return {scratch_.runs, list_runs(request), request.turns + packing};
  }

  /// In place of `open`.
  Lookahead gather(const ListedRequest& request) {
    first_page_ = kNoSuchPage;
    in_place_ = false;
    Places& places = places_[kNoSuchPage % places_.size()];
    Places& next = places_[(kNoSuchPage + 1) % places_.size()];
    locate(request.tile.runs(), 0, places);
    places.page = kNoSuchPage;
    locate((request.next.size() > 0 ? request.next : request.tile).runs(), 0, next);
    next.page = -1;
    const std::byte** end = scratch_.runs;
    for (const Source* source : {&keys_, &values_}) {
      const Index each = ceil_div(source->pages.shape[3] * source->size, kRunBytes);
      for (Index slot = 0; slot < kPageTokens; ++slot) {
        end = list_runs_from(source->row(next, request.kv_head, slot).first, each, end);
      }
    }
    const Index packing = (format_.keys.code_bytes() + format_.values.code_bytes()) / kRunBytes;
    return {scratch_.runs, end - scratch_.runs, request.turns + packing};
  }

  Operand listed_keys(Index kv_head, Range slots, Lookahead& lookahead) {
    return keys(0, kv_head, slots, lookahead);
  }

  [[nodiscard]] static TileScales scales(Index /*index*/) { return {}; }

  /// A panel that holds at least `slots`, which lie in one piece.
  Operand keys(Index index, Index kv_head, Range slots, Lookahead& lookahead) {
    const Panel& panel = format_.keys;
    const Places& places = places_of(first_page_ + index);
    if (in_place_) return {&panel, nullptr, nullptr, keys_.rows(places, kv_head)};
    std::byte* keys = scratch_.panel(index, Scratch::kKeys);
    for (Index slot = round_down(slots.begin, kStrip); slot < slots.end; slot += kStrip) {
      keys_.packer.put_keys(rows_of(keys_, places, kv_head, slot, lookahead), panel, keys, slot,
                            lookahead);
    }
    return packed(panel, keys);
  }

  Operand values(Index index, Index kv_head, Range slots, Lookahead& lookahead) {
    const Panel& panel = format_.values;
    const Places& places = places_of(first_page_ + index);
    if (in_place_) return {&panel, nullptr, nullptr, values_.rows(places, kv_head)};
    std::byte* values = scratch_.panel(index, Scratch::kValues);
    for (Index slot = round_down(slots.begin, kStrip); slot < slots.end; slot += kStrip) {
      values_.packer.put_values(rows_of(values_, places, kv_head, slot, lookahead), panel, values,
                                slot, lookahead);
    }
    return packed(panel, values);
  }

 private:
  static constexpr Index kNoSuchPage = 2 * kMaxLength;
  using Starts = std::array<const std::byte*, kPageTokens>;

  /// Where each token of a page of the grid starts in the caller's pages.
  struct Places {
    Index page = -1;
    Starts keys;
    Starts values;
    /// The slots whose token does not follow the one before in a page of the caller's.
    SlotSet jumps;

    [[nodiscard]] bool are_evenly_spaced(Range slots) const {
      return (jumps & slot_set({slots.begin + 1, slots.end})) == 0;
    }
  };

  /// A caller's keys, or its values.
  struct Source {
    Source(const ConstPages& given, const Panel& panel, Starts Places::* own, bool joined)
        : pages(given),
          starts(own),
          packer(strip_packer_for(panel)),
          widen(joined ? nullptr : fp8_widener(given, packer.dtype)),
          size(element_bytes(given.dtype)),
          head_bytes(given.strides[2] * size),
          is_ready(!joined && given.dtype == packer.dtype && given.strides[3] == 1 &&
                   channels_of(given) % kStrip == 0),
          may_stay(is_ready && channels_of(given) % kInPlaceMultiple == 0) {}

    [[nodiscard]] ScatteredRows rows(const Places& places, Index kv_head) const {
      return {(places.*starts).data(), kv_head * head_bytes};
    }

    [[nodiscard]] CallerRow<const std::byte> row(const Places& places, Index kv_head,
                                                 Index slot) const {
      return {(places.*starts)[slot] + kv_head * head_bytes, pages.dtype, pages.shape[3],
              pages.strides[3] * size};
    }

    const ConstPages& pages;
    Starts Places::* starts;
    const StripPacker& packer;
    WidenRows widen;
    Index size;
    Index head_bytes;
    /// Whether the packer can take the rows as they are.
    bool is_ready;
    /// Whether they can even be multiplied where they lie.
    bool may_stay;
  };

  /// Their weights are quantised a tile at a time, so pieces would change the bits.
  [[nodiscard]] bool has_blocks() const {
    return is_block(caller_.key_pages.dtype) || is_block(caller_.value_pages.dtype);
  }

  static Operand packed(const Panel& panel, const std::byte* first) {
    return {&panel, first, reinterpret_cast<const float*>(first + panel.bytes())};
  }

  /// Good until the next call.
  const Places& places_of(Index page) {
    Places& places = places_[static_cast<std::size_t>(page) % places_.size()];
    if (std::exchange(places.page, page) == page) return places;
    const Range keys = visible_.in_cell(page);
    locate({&keys, 1}, keys.begin - grid_.positions_of(page).begin, places);
    return places;
  }

  static SINKWELL_INLINE void put_starts(const ConstPages& pages, Index page, Index first,
                                         std::span<const std::byte*> starts) {
    const std::byte* start =
        row_at(pages, page * pages.strides[0] + first * pages.strides[1]).first;
    const Index stride = pages.strides[1] * element_bytes(pages.dtype);
    for (Index i = 0; i < std::ssize(starts); ++i) starts[i] = start + i * stride;
  }

  /// Puts runs of keys in the slots from `first_slot` on. The other slots may have no place, and
  /// take the nearest one's.
  void locate(std::span<const Range> runs, Index first_slot, Places& places) const {
    const Index page_size = caller_.key_pages.shape[1];
    Index slot = first_slot;
    places.jumps = 0;
    for (const Range keys : runs) {
      for (Range tokens = keys.shifted(sequence_.first_key); !tokens.empty();) {
        const Index place =
            sequence_.slots != nullptr ? sequence_.slots[tokens.begin] : tokens.begin;
        const Index own = sequence_.page_table != nullptr ? sequence_.page_table[place / page_size]
                                                          : place / page_size;
        const Index first = place % page_size;
        const Index count =
            sequence_.slots != nullptr ? 1 : std::min(page_size - first, tokens.size());
        places.jumps |= SlotSet{1} << slot;
        put_starts(caller_.key_pages, own, first, std::span(places.keys).subspan(slot, count));
        put_starts(caller_.value_pages, own, first, std::span(places.values).subspan(slot, count));
        slot += count;
        tokens.begin += count;
      }
    }
    for (Starts* starts : {&places.keys, &places.values}) {
      std::fill(starts->begin(), starts->begin() + first_slot, (*starts)[first_slot]);
      std::fill(starts->begin() + slot, starts->end(), (*starts)[slot - 1]);
    }
  }

  /// A strip of tokens in the form that packing takes: where they lie if they have it, and
  /// otherwise staged.
  SINKWELL_INLINE ScatteredRows rows_of(const Source& source, const Places& places, Index kv_head,
                                        Index slot, Lookahead& lookahead) {
    if (source.is_ready) return source.rows(places, kv_head).from(slot);
    if (source.widen == nullptr) return staged(source, places, kv_head, slot);
    const Index count = source.pages.shape[3];
    auto* wide = reinterpret_cast<std::byte*>(scratch_.staged);
    source.widen(source.rows(places, kv_head).from(slot), count, wide, lookahead);
    for (Index i = 0; i < kStrip; ++i) staged_[i] = wide + i * count * 2;
    return {staged_.data(), 0};
  }

  /// With a value query, each key is followed by the token's value.
  ScatteredRows staged(const Source& source, const Places& places, Index kv_head, Index slot) {
    const bool and_values = &source == &keys_ && caller_.value_query;
    const Index count =
        round_up(source.pages.shape[3] + (and_values ? values_.pages.shape[3] : 0), kStrip);
    const DType dtype = source.packer.dtype;
    RowBuffer row;
    for (Index i = 0; i < kStrip; ++i) {
      if (and_values) {
        read_rows(keys_.row(places, kv_head, slot + i), values_.row(places, kv_head, slot + i),
                  row);
      } else {
        read_row(source.row(places, kv_head, slot + i), row.data());
      }
      auto* own = reinterpret_cast<std::byte*>(scratch_.staged + i * count);
      write_row(row.data(), {own, dtype, count, element_bytes(dtype)});
      staged_[i] = own;
    }
    return {staged_.data(), 0};
  }

  /// Lists as many runs as the open pages have, in the order in which they will be packed. A span
  /// is packed at once, so its list is the next span. A page's list is one piece ahead of the work.
  [[nodiscard]] Index list_runs(const TileRequest& request) {
    const Index slots = 2 * kPageTokens * request.pages.size();
    const Index lead = request.pages.size() > 1 ? slots : piece_;
    const std::byte** end = scratch_.runs;
    for (Index at = lead; at < lead + slots; at += piece_) {
      const Index page = visible_.after(request.pages.begin, at / (2 * kPageTokens));
      const Places& places = places_of(std::min(page, request.last_page));
      end = list_piece(at / kPageTokens % 2 == 0 ? keys_ : values_, places, at % kPageTokens, end);
    }
    return end - scratch_.runs;
  }

  const std::byte** list_piece(const Source& source, const Places& places, Index slot,
                               const std::byte** runs) const {
    const ConstPages& pages = source.pages;
    // Heads that lie side by side are listed together, and so are tokens.
    const Index heads = pages.strides[2] == pages.shape[3] ? heads_.size() : 1;
    const bool follow = pages.strides[1] == heads * pages.shape[3] &&
                        places.are_evenly_spaced({slot, slot + piece_});
    const Index tokens = follow ? piece_ : 1;
    const Index each = ceil_div(tokens * heads * pages.shape[3] * source.size, kRunBytes);
    for (Index head = heads_.begin; head < heads_.end; head += heads) {
      for (Index i = slot; i < slot + piece_; i += tokens) {
        const Index count = std::min(each, scratch_.runs + kMostRuns - runs);
        runs = list_runs_from(source.row(places, head, i).first, count, runs);
      }
    }
    return runs;
  }

  const PageFormat& format_;
  const CallerKeys& caller_;
  const SequenceView& sequence_;
  const Scratch& scratch_;
  Source keys_;
  Source values_;
  Range heads_;
  Index piece_;
  PageGrid grid_;
  VisiblePages visible_;
  bool in_place_ = false;
  Index first_page_ = 0;
  std::array<const std::byte*, kStrip> staged_;
  /// For a span and the next.
  std::array<Places, 2 * kSpanPages> places_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
