#pragma once

#include "kernels/cpu/generic/strip_packing.h"
#include "kernels/cpu/generic/tensor_rows.h"
#include "kernels/cpu/generic/tile_attention.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// Supplies a block with tiles from a caller's keys and values, by packing each into scratch.
class BorrowedReader {
 public:
  BorrowedReader(const Problem& problem, const RowBlock& block, const Scratch& scratch)
      : format_(problem.format),
        args_(*problem.borrowed),
        entry_(*block.sequence->entry),
        scratch_(scratch),
        heads_(block.kv_heads),
        grid_(problem.layer.rule),
        visible_(block.sequence->rule(problem.layer), block.queries(problem)) {}

  /// All tokens find the same keys in a page.
  [[nodiscard]] static Range sharing(Index /*page*/, Range tokens) { return tokens; }

  Tile read(const TileRequest& request) {
    const auto [page, kv_head, token, slots, fetches, last_page] = request;
    if (here_->page != page) {
      std::swap(here_, next_);
      if (here_->page != page) locate(page, *here_);
      locate(std::min(visible_.after(page, 1), last_page), *next_);
    }
    // Keys and values take turns in the list, since two far-apart places are read faster than one.
    const Index pairs = std::max(Scratch::runs_in(format_.keys), Scratch::runs_in(format_.values));
    list_runs(args_.key_pages, next_->keys, kv_head, scratch_.runs, pairs);
    list_runs(args_.value_pages, next_->values, kv_head, scratch_.runs + 1, pairs);
    // Packing takes about half as long as the products of a few rows.
    const Index fetches_per_strip = ceil_div(pairs * kStrip, 2 * kPageTokens);
    Lookahead lookahead(scratch_.runs, 2 * pairs, fetches + 2 * kPageTokens / kStrip * fetches_per_strip);

    std::byte* keys = scratch_.tile;
    std::byte* values = keys + format_.keys.bytes();
    for (Index slot = round_down(slots.begin, kStrip); slot < slots.end; slot += kStrip) {
      for (Index i = 0; i < fetches_per_strip; ++i) lookahead.fetch();
      pack_keys(kv_head, slot, keys);
      for (Index i = 0; i < fetches_per_strip; ++i) lookahead.fetch();
      pack_values(kv_head, slot, values);
    }
    return {keys, values, {}, lookahead};
  }

 private:
  using Offsets = std::array<Index, kPageTokens>;

  /// Where each token of a page of the grid starts in the caller's pages, in elements.
  struct Places {
    Index page = -1;
    Offsets keys;
    Offsets values;
  };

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

  void pack_keys(Index kv_head, Index slot, std::byte* keys) const {
    const StripPacker& packer = strip_packer_for(format_.keys);
    const StripRows rows = rows_of(args_.key_pages, here_->keys, kv_head, slot, packer.dtype,
                                   args_.value_query.has_value());
    packer.put_keys(rows, format_.keys, keys, slot);
  }

  void pack_values(Index kv_head, Index slot, std::byte* values) const {
    const StripPacker& packer = strip_packer_for(format_.values);
    const StripRows rows =
        rows_of(args_.value_pages, here_->values, kv_head, slot, packer.dtype, false);
    packer.put_values(rows, format_.values, values, slot);
  }

  /// A strip of tokens in the form that packing takes: where they lie if they have it, and
  /// otherwise staged. With `and_values`, each row is followed by the token's value.
  [[nodiscard]] StripRows rows_of(const borrowed::ConstPages& pages, const Offsets& offsets,
                                  Index kv_head, Index slot, DType dtype, bool and_values) const {
    const Index head = kv_head * pages.strides[2];
    StripRows rows;
    if (pages.dtype == dtype && pages.strides[3] == 1 && pages.shape[3] % kStrip == 0 &&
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

  /// Lists this head's share of the block's next page. Where a token's heads lie side by side, a
  /// share is some of the tokens with all their heads, so that memory is read in its own order.
  /// It takes every other place of `runs`, `count` in all.
  void list_runs(const borrowed::ConstPages& pages, const Offsets& offsets, Index kv_head,
                 const std::byte** runs, Index count) const {
    const bool side_by_side = pages.strides[2] == pages.shape[3];
    const Index shares = side_by_side ? heads_.size() : 1;
    const Index share = side_by_side ? kv_head - heads_.begin : 0;
    const Index size = element_bytes(pages.dtype);
    const Index bytes = shares * pages.shape[3] * size;
    const std::byte* first = row_at(pages, (kv_head - share) * pages.strides[2]).first;
    const Index total = kPageTokens * bytes / shares;
    Index slot = share * total / bytes;
    Index at = share * total % bytes;
    const Index needed = std::min(count, ceil_div(total, kRunBytes));
    for (Index i = 0; i < needed;) {
      const std::byte* token = first + offsets[slot] * size;
      for (; at < bytes && i < needed; at += kRunBytes) runs[2 * i++] = token + at;
      for (; at >= bytes; at -= bytes) ++slot;
    }
    for (Index i = needed; i < count; ++i) runs[2 * i] = runs[0];
  }

  const PageFormat& format_;
  const borrowed::AttentionArgs& args_;
  const borrowed::Entry& entry_;
  const Scratch& scratch_;
  Range heads_;
  PageGrid grid_;
  VisiblePages visible_;
  std::array<Places, 2> places_;
  Places* here_ = places_.data();
  Places* next_ = &places_[1];
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
