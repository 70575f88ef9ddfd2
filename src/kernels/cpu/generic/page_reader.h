#pragma once

#include "kernels/cpu/generic/packing.h"
#include "kernels/cpu/generic/tile_attention.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// Supplies a block with tiles from a cache's pages. They are read in place, except for values
/// that live in keys, and for a path through a tree, which is put together by position in scratch.
class PageReader {
 public:
  PageReader(const Problem& problem, const RowBlock& block, const Scratch& scratch)
      : problem_(problem),
        sequence_(*block.sequence),
        scratch_(scratch.tile),
        runs_(scratch.runs),
        heads_(block.kv_heads),
        grid_(problem.layer.rule),
        visible_(problem.layer.rule, block.queries(problem)) {}

  /// The first of `tokens`, as many as find the same keys in `page`: all of them in the committed
  /// history, and beyond it a run of nodes of which each is the parent of the next.
  [[nodiscard]] Range sharing(Index page, Range tokens) const {
    if (!has_nodes(page) || tokens.empty()) return tokens;
    Index end = tokens.begin + 1;
    while (end < tokens.end && sequence_.tree->parents()[end] == end - 1) ++end;
    return {tokens.begin, end};
  }

  [[nodiscard]] static Index heads_at_once() { return 1; }
  [[nodiscard]] static Index slots_at_once() { return kPageTokens; }

  Lookahead open(const TileRequest& request) {
    const auto [page, kv_head, token, slots, fetches, last_page] = request;
    keys_ = has_nodes(page) ? along_path(page, kv_head, token, slots) : head_of(page, kv_head);
    return {runs_, list_runs(page, kv_head, last_page), fetches};
  }

  [[nodiscard]] TileScales scales() const {
    const PageFormat& format = problem_.format;
    const float* of_keys = format.keys.scales(keys_);
    if (problem_.layer.spec.values_in_keys) return {of_keys, of_keys};
    return {of_keys, format.values.scales(keys_ + format.keys.bytes())};
  }

  const std::byte* keys(Index /*kv_head*/, Range /*slots*/, Lookahead& /*lookahead*/) const {
    return keys_;
  }

  const std::byte* values(Index /*kv_head*/, Range slots, Lookahead& /*lookahead*/) const {
    const PageFormat& format = problem_.format;
    if (!problem_.layer.spec.values_in_keys) return keys_ + format.keys.bytes();
    std::byte* values = scratch_ + format.keys.bytes();
    packer_for(format.keys).values_from_keys(format, keys_, slots, values);
    return values;
  }

 private:
  [[nodiscard]] const std::byte* head_of(Index page, Index kv_head) const {
    return sequence_.pages[page] + problem_.format.keys_offset(kv_head);
  }

  /// A core reads memory faster from two far-apart places than from one. So the runs alternate
  /// between the second half of the next tile and the first half of the tile after that. Returns
  /// how many there are.
  [[nodiscard]] Index list_runs(Index page, Index kv_head, Index last_page) const {
    const auto next_tile = [&] {
      if (++kv_head == heads_.end) {
        kv_head = heads_.begin;
        page = std::min(visible_.after(page, 1), last_page);
      }
      return head_of(page, kv_head);
    };
    const Index pairs = ceil_div(problem_.format.head_bytes, 2 * kRunBytes);
    const std::byte* one = next_tile() + pairs * kRunBytes;
    const std::byte* other = next_tile();
    const std::byte** runs = runs_;
    for (Index i = 0; i < pairs; ++i) {
      runs[2 * i] = one + i * kRunBytes;
      runs[2 * i + 1] = other + i * kRunBytes;
    }
    return 2 * pairs;
  }

  [[nodiscard]] bool has_nodes(Index page) const {
    return sequence_.tree != nullptr && grid_.positions_of(page).end > sequence_.places.begin;
  }

  /// The page as it would be if the path to `node` had been committed.
  const std::byte* along_path(Index page, Index kv_head, Index node, Range slots) {
    // Such a node's ancestors are all the nodes before it, and so are stored at their positions.
    if (sequence_.tree->depths()[node] == node) return head_of(page, kv_head);
    if (std::exchange(head_in_scratch_, kv_head) != kv_head) in_scratch_.fill(-1);
    const Index length = sequence_.places.begin;
    for (Index slot = slots.end - 1; slot >= slots.begin; --slot) {
      const Index position = grid_.positions_of(page).begin + slot;
      while (position >= length && sequence_.position_of(node) > position) {
        node = sequence_.tree->parents()[node];
      }
      const Index place = position < length ? position : length + node;
      if (std::exchange(in_scratch_[slot], place) == place) continue;
      problem_.format.copy_token(head_of(grid_.cell_of(place), kv_head), grid_.slot_of(place),
                                 scratch_, slot);
    }
    return scratch_;
  }

  const Problem& problem_;
  const SequenceView& sequence_;
  std::byte* scratch_;
  const std::byte** runs_;
  Range heads_;
  PageGrid grid_;
  VisiblePages visible_;
  const std::byte* keys_ = nullptr;
  Index head_in_scratch_ = -1;
  /// For each slot of the scratch tile, the place that it was copied from.
  std::array<Index, kPageTokens> in_scratch_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
