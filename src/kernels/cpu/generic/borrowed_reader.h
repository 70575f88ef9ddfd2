#pragma once

#include "kernels/cpu/generic/strip_packing.h"
#include "kernels/cpu/generic/tensor_rows.h"
#include "kernels/cpu/generic/tile_attention.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// Supplies a block with panels from a caller's keys and values, by packing them into scratch.
///
/// A token's heads mostly lie side by side. So a block of several heads goes through a page in
/// pieces of two strips of tokens, for each head in turn: memory is read in its own order, and what
/// is packed stays in the first-level cache.
class BorrowedReader {
 public:
  BorrowedReader(const Problem& problem, const RowBlock& block, const Scratch& scratch)
      : format_(problem.format),
        args_(*problem.borrowed),
        entry_(*block.sequence->entry),
        scratch_(scratch),
        heads_(block.kv_heads),
        piece_(heads_.size() > 1 && !has_blocks() ? 2 * kStrip : kPageTokens),
        grid_(problem.layer.rule),
        visible_(block.sequence->rule(problem.layer), block.queries(problem)) {}

  [[nodiscard]] Index heads_at_once() const { return heads_.size(); }
  [[nodiscard]] Index slots_at_once() const { return piece_; }

  /// All tokens find the same keys in a page.
  [[nodiscard]] static Range sharing(Index /*page*/, Range tokens) { return tokens; }

  Lookahead open(const TileRequest& request) {
    std::swap(here_, next_);
    if (here_->page != request.page) locate(request.page, *here_);
    locate(std::min(visible_.after(request.page, 1), request.last_page), *next_);
    const Index packing = heads_.size() * kPageTokens / kStrip *
                          (fetches_per_strip(format_.keys) + fetches_per_strip(format_.values));
    return {scratch_.runs, list_runs(), request.fetches + packing};
  }

  [[nodiscard]] static TileScales scales() { return {}; }

  /// A panel that holds at least `slots`, which lie in one piece.
  const std::byte* keys(Index kv_head, Range slots, Lookahead& lookahead) const {
    const Panel& panel = format_.keys;
    const StripPacker& packer = strip_packer_for(panel);
    std::byte* keys = scratch_.tile + panel.offset(0, slots_after(slots));
    for (Index slot = round_down(slots.begin, kStrip); slot < slots.end; slot += kStrip) {
      for (Index i = fetches_per_strip(panel); i > 0; --i) lookahead.fetch();
      packer.put_keys(rows_of(args_.key_pages, here_->keys, kv_head, slot, packer.dtype,
                              args_.value_query.has_value()),
                      panel, keys, slot);
    }
    return keys;
  }

  const std::byte* values(Index kv_head, Range slots, Lookahead& lookahead) const {
    const Panel& panel = format_.values;
    const StripPacker& packer = strip_packer_for(panel);
    std::byte* values = scratch_.tile + slots_after(slots) * kStrip * element_bytes(packer.dtype);
    for (Index slot = round_down(slots.begin, kStrip); slot < slots.end; slot += kStrip) {
      for (Index i = fetches_per_strip(panel); i > 0; --i) lookahead.fetch();
      packer.put_values(
          rows_of(args_.value_pages, here_->values, kv_head, slot, packer.dtype, false), panel,
          values, slot);
    }
    return values;
  }

 private:
  using Offsets = std::array<Index, kPageTokens>;

  /// Where each token of a page of the grid starts in the caller's pages, in elements.
  struct Places {
    Index page = -1;
    Offsets keys;
    Offsets values;
  };

  /// Their weights are quantised a tile at a time, so pieces would change the bits.
  [[nodiscard]] bool has_blocks() const {
    return is_block(args_.key_pages.dtype) || is_block(args_.value_pages.dtype);
  }

  /// Packing takes about a quarter as long as the product with a few rows.
  static Index fetches_per_strip(const Panel& panel) { return panel.bytes() / (16 * kRunBytes); }

  /// A panel that starts so many slots into scratch puts every piece in the same place.
  [[nodiscard]] Index slots_after(Range slots) const {
    return kPageTokens - piece_ - (slots.begin & -piece_);
  }

  /// Slots that the block cannot see may have no place. They take the nearest visible one's.
  void locate(Index page, Places& places) const {
    const Range keys = visible_.in_cell(page);
    const Range slots = keys.shifted(-grid_.positions_of(page).begin);
    const Index page_size = args_.key_pages.shape[1];
    Index token = entry_.first_key + keys.begin;
    for (Index slot = slots.begin; slot < slots.end;) {
      const Index place = entry_.slots ? (*entry_.slots)[token] : token;
      const Index own =
          entry_.page_table ? (*entry_.page_table)[place / page_size] : place / page_size;
      const Index first = place % page_size;
      const Index count = entry_.slots ? 1 : std::min(page_size - first, slots.end - slot);
      for (Index i = first; i < first + count; ++i, ++slot, ++token) {
        places.keys[slot] = own * args_.key_pages.strides[0] + i * args_.key_pages.strides[1];
        places.values[slot] = own * args_.value_pages.strides[0] + i * args_.value_pages.strides[1];
      }
    }
    for (Offsets* offsets : {&places.keys, &places.values}) {
      std::fill(offsets->begin(), offsets->begin() + slots.begin, (*offsets)[slots.begin]);
      std::fill(offsets->begin() + slots.end, offsets->end(), (*offsets)[slots.end - 1]);
    }
    places.page = page;
  }

  /// A strip of tokens in the form that packing takes: where they lie if they have it, and
  /// otherwise staged. With `and_values`, each row is followed by the token's value.
  [[nodiscard]] StripRows rows_of(const borrowed::ConstPages& pages, const Offsets& offsets,
                                  Index kv_head, Index slot, DType dtype, bool and_values) const {
    const Index head = kv_head * pages.strides[2];
    StripRows rows;
    if (pages.dtype == dtype && pages.strides[3] == 1 && channels_of(pages) % kStrip == 0 &&
        !and_values) {
      const std::byte* first = row_at(pages, head).first;
      const Index size = element_bytes(dtype);
      for (Index i = 0; i < kStrip; ++i) rows[i] = first + offsets[slot + i] * size;
      return rows;
    }
    const borrowed::ConstPages& values = args_.value_pages;
    const Index count = round_up(pages.shape[3] + (and_values ? values.shape[3] : 0), kStrip);
    RowBuffer row;
    for (Index i = 0; i < kStrip; ++i) {
      const auto own = row_at(pages, offsets[slot + i] + head);
      if (and_values) {
        read_rows(own, row_at(values, here_->values[slot + i] + kv_head * values.strides[2]), row);
      } else {
        read_row(own, row.data());
      }
      auto* staged = reinterpret_cast<std::byte*>(scratch_.staged + i * count);
      write_row(row.data(), {staged, dtype, count, element_bytes(dtype)});
      rows[i] = staged;
    }
    return rows;
  }

  /// Lists a page's worth of runs. Two far-apart places are read faster than one, so they alternate
  /// between the second half of the next piece and the first half of the piece after that.
  [[nodiscard]] Index list_runs() const {
    std::array<const std::byte**, 2> ends{scratch_.runs, scratch_.runs + 1};
    for (Index slot = 0; slot < 2 * kPageTokens; slot += piece_) {
      ends[0] = list_half(slot + piece_ + piece_ / 2, ends[0]);
      ends[1] = list_half(slot + 2 * piece_, ends[1]);
    }
    const std::byte** end = std::max(ends[0], ends[1] - 1);
    for (const std::byte** own : ends) {
      for (; own < end; own += 2) *own = scratch_.tile;
    }
    return end - scratch_.runs;
  }

  /// Lists half a piece in every other place from `runs` on. `first` counts through the slots of
  /// this page's keys, its values, and the next page's keys and values.
  const std::byte** list_half(Index first, const std::byte** runs) const {
    const Places& places = first < 2 * kPageTokens ? *here_ : *next_;
    const bool of_keys = first / kPageTokens % 2 == 0;
    const borrowed::ConstPages& pages = of_keys ? args_.key_pages : args_.value_pages;
    const auto offsets =
        std::span(of_keys ? places.keys : places.values).subspan(first % kPageTokens, piece_ / 2);
    const Index together = pages.strides[2] == pages.shape[3] ? heads_.size() : 1;
    const Index size = element_bytes(pages.dtype);
    const Index bytes = together * pages.shape[3] * size;
    // Short rows that follow each other share a run.
    const std::size_t skip =
        pages.strides[1] * size == bytes ? std::max<Index>(1, kRunBytes / bytes) : 1;
    for (Index head = heads_.begin; head < heads_.end; head += together) {
      const std::byte* start = row_at(pages, head * pages.strides[2]).first;
      for (std::size_t i = 0; i < offsets.size(); i += skip) {
        const std::byte* row = start + offsets[i] * size;
        for (Index at = 0; at < bytes; at += kRunBytes, runs += 2) *runs = row + at;
      }
    }
    return runs;
  }

  const PageFormat& format_;
  const borrowed::AttentionArgs& args_;
  const borrowed::Entry& entry_;
  const Scratch& scratch_;
  Range heads_;
  Index piece_;
  PageGrid grid_;
  VisiblePages visible_;
  std::array<Places, 2> places_;
  Places* here_ = places_.data();
  Places* next_ = &places_[1];
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
