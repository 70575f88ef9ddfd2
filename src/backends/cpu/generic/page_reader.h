#pragma once

#include "backends/cpu/generic/gathering.h"
#include "backends/cpu/generic/packing.h"
#include "backends/cpu/generic/tile_request.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// Supplies a block with tiles from a cache's pages. They are read in place, except for values
/// that live in keys, and for listed keys and a path through a tree, which are put together in
/// scratch.
class PageReader {
 public:
  PageReader(const Problem& problem, const RowBlock& block, const Scratch& scratch, Streams streams)
      : problem_(problem),
        sequence_(*block.sequence),
        scratch_(scratch),
        heads_(block.kv_heads),
        streams_(streams),
        grid_(problem.layer.rule),
        visible_(sequence_.rule(problem.layer), block.queries(problem)) {}

  /// The first of `tokens`, as many as find the same keys in `page`: all of them in the committed
  /// history, and beyond it a run of nodes of which each is the parent of the next.
  [[nodiscard]] Range sharing(Index page, Range tokens) const {
    if (!has_nodes(page) || tokens.empty()) return tokens;
    Index end = tokens.begin + 1;
    while (end < tokens.end && sequence_.tree->parents()[end] == end - 1) ++end;
    return {tokens.begin, end};
  }

  /// There is room to put together only one page of a path.
  [[nodiscard]] bool may_join_span(Index page) const { return !has_nodes(page); }

  [[nodiscard]] static Index heads_at_once() { return 1; }
  [[nodiscard]] static Index slots_at_once() { return kPageTokens; }

  Lookahead open(const TileRequest& request) {
    const Range pages = request.pages;
    const Index kv_head = request.first_kv_head;
    for (Index page = pages.begin; page < pages.end; ++page) {
      heads_in_use_[page - pages.begin] =
          has_nodes(page) ? along_path(page, kv_head, request.token, request.slots)
                          : head_of(page, kv_head);
    }
    return pages.size() == 1 && streams_ == Streams::two ? in_two_streams(request)
                                                         : in_one_stream(request);
  }

  /// In place of `open`.
  Lookahead gather(const ListedRequest& request) {
    std::byte* tile = scratch_.panel(0, Scratch::kKeys);
    const Gathering gathering(problem_, sequence_, request);
    key_strips_ = gathering.copy(tile);
    head_in_scratch_ = -1;
    heads_in_use_[0] = tile;
    return {scratch_.runs, gathering.list_runs(scratch_.runs, tile), request.turns};
  }

  /// In place of `keys`, after `gather`.
  Operand listed_keys(Index /*kv_head*/, Range slots, Lookahead& /*lookahead*/) const {
    return {&problem_.format.keys, key_strips_[slots.begin / kStrip]};
  }

  [[nodiscard]] TileScales scales(Index index) const {
    const PageFormat& format = problem_.format;
    const float* of_keys = format.keys.scales(heads_in_use_[index]);
    if (problem_.layer.spec.values_in_keys) return {of_keys, of_keys};
    return {of_keys, format.values.scales(heads_in_use_[index] + format.keys.bytes())};
  }

  Operand keys(Index index, Index /*kv_head*/, Range /*slots*/, Lookahead& /*lookahead*/) const {
    return {&problem_.format.keys, heads_in_use_[index]};
  }

  Operand values(Index index, Index /*kv_head*/, Range slots, Lookahead& /*lookahead*/) const {
    const PageFormat& format = problem_.format;
    const std::byte* keys = heads_in_use_[index];
    if (!problem_.layer.spec.values_in_keys) return {&format.values, keys + format.keys.bytes()};
    std::byte* values = scratch_.panel(index, Scratch::kValues);
    packer_for(format.keys).values_from_keys(format, keys, slots, values);
    return {&format.values, values};
  }

 private:
  [[nodiscard]] const std::byte* head_of(Index page, Index kv_head) const {
    return sequence_.pages[page] + problem_.format.keys_offset(kv_head);
  }

  /// Moves on to the next head, or from the last head to the first, so many pages later.
  void step(Index& page, Index& kv_head, Index pages, Index last_page) const {
    if (++kv_head < heads_.end) return;
    kv_head = heads_.begin;
    page = std::min(visible_.after(page, pages), last_page);
  }

  [[nodiscard]] Lookahead in_two_streams(const TileRequest& request) const {
    Index page = request.pages.begin;
    Index kv_head = request.first_kv_head;
    const Index bytes = problem_.format.head_bytes;
    const Index half = std::min(ceil_div(bytes, 2 * kRunBytes), kMostRuns / 2);
    step(page, kv_head, 1, request.last_page);
    const std::byte* next = head_of(page, kv_head);
    // The runs alternate between the second half of the next tile and the first half of the tile
    // after that.
    step(page, kv_head, 1, request.last_page);
    const std::byte* later = head_of(page, kv_head);
    const std::byte** runs = scratch_.runs;
    for (Index i = 0; i < half; ++i) {
      runs[2 * i] = next + (half + i) * kRunBytes;
      runs[2 * i + 1] = later + i * kRunBytes;
    }
    return {scratch_.runs, 2 * half, request.turns};
  }

  /// The next tile, or the next span.
  [[nodiscard]] Lookahead in_one_stream(const TileRequest& request) const {
    Index page = request.pages.begin;
    Index kv_head = request.first_kv_head;
    const Index pages = request.pages.size();
    const Index each = std::min(ceil_div(problem_.format.head_bytes, kRunBytes), kMostRuns / pages);
    step(page, kv_head, pages, request.last_page);
    for (Index i = 0; i < pages; ++i) {
      const Index own = std::min(visible_.after(page, i), request.last_page);
      list_runs_from(head_of(own, kv_head), each, scratch_.runs + i * each);
    }
    return {scratch_.runs, pages * each, request.turns};
  }

  [[nodiscard]] bool has_nodes(Index page) const {
    return sequence_.tree != nullptr && grid_.positions_of(page).end > sequence_.places.begin;
  }

  /// The page as it would be if the path to `node` had been committed.
  const std::byte* along_path(Index page, Index kv_head, Index node, Range slots) {
    // Such a node's ancestors are all the nodes before it, and so are stored at their positions.
    if (sequence_.tree->depths()[node] == node) return head_of(page, kv_head);
    if (std::exchange(head_in_scratch_, kv_head) != kv_head) in_scratch_.fill(-1);
    std::byte* path = scratch_.panel(0, Scratch::kKeys);
    const Index length = sequence_.places.begin;
    for (Index slot = slots.end - 1; slot >= slots.begin; --slot) {
      const Index position = grid_.positions_of(page).begin + slot;
      while (position >= length && sequence_.position_of(node) > position) {
        node = sequence_.tree->parents()[node];
      }
      const Index place = position < length ? position : length + node;
      if (std::exchange(in_scratch_[slot], place) == place) continue;
      problem_.format.copy_token(head_of(grid_.cell_of(place), kv_head), grid_.slot_of(place), path,
                                 slot);
    }
    return path;
  }

  const Problem& problem_;
  const SequenceView& sequence_;
  const Scratch& scratch_;
  Range heads_;
  Streams streams_;
  PageGrid grid_;
  VisiblePages visible_;
  /// A head's part of each open page.
  std::array<const std::byte*, kSpanPages> heads_in_use_{};
  KeyStrips key_strips_;
  Index head_in_scratch_ = -1;
  /// For each slot of the scratch tile, the place that it was copied from.
  std::array<Index, kPageTokens> in_scratch_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
