#include "backends/cpu/lists.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>

#include "backends/cpu/summaries.h"

namespace sinkwell::cpu {
namespace {

/// Keeps the best of many blocks, in their order, in room for twice as many. Of two that score
/// alike the later is better, and a NaN is the worst score. No branch depends on a score.
class Best {
 public:
  Best(Index count, const Scratch& scratch)
      : count_(count), ranks_(scratch.ranks), blocks_(scratch.ranked) {}

  /// Blocks come in rising order.
  void offer(float score, Index block) {
    const Rank rank = rank_of(score);
    ranks_[held_] = rank;
    blocks_[held_] = block;
    held_ += static_cast<Index>(rank >= least_);
    if (held_ == 2 * count_) narrow();
  }

  /// At least `count` have been offered. Returns the end of their ids.
  Index* put(Index* ids) {
    narrow();
    return std::copy_n(blocks_, count_, ids);
  }

 private:
  using Rank = std::int32_t;

  /// An integer with the score's order, in which both zeros are equal.
  static Rank rank_of(float score) {
    const auto bits = std::bit_cast<Rank>(std::max(-HUGE_VALF, score));
    const Rank sign = bits >> 31;
    return ((bits & std::numeric_limits<Rank>::max()) ^ sign) - sign;
  }

  [[nodiscard]] Index at_least(Rank rank) const {
    std::int32_t count = 0;
    for (Index i = 0; i < held_; ++i) count += static_cast<std::int32_t>(ranks_[i] >= rank);
    return count;
  }

  void narrow() {
    // By bisection: `reaching` ranks are at least `least_`, and too few are at least `beyond`.
    Index reaching = held_;
    for (Rank beyond = rank_of(HUGE_VALF) + 1; reaching > count_ && least_ + 1 < beyond;) {
      const Rank middle = std::midpoint(least_, beyond);
      const Index found = at_least(middle);
      (found >= count_ ? least_ : beyond) = middle;
      reaching = found >= count_ ? found : reaching;
    }
    // Any surplus ties with the last that stays, and the earliest of those go.
    Index surplus = reaching - count_;
    Index kept = 0;
    for (Index i = 0; i < held_; ++i) {
      const Rank rank = ranks_[i];
      const Index is_surplus = static_cast<Index>(rank == least_) & static_cast<Index>(surplus > 0);
      ranks_[kept] = rank;
      blocks_[kept] = blocks_[i];
      surplus -= is_surplus;
      kept += static_cast<Index>(rank >= least_) - is_surplus;
    }
    held_ = kept;
  }

  Index count_;
  Rank* ranks_;
  Index* blocks_;
  Index held_ = 0;
  Rank least_ = rank_of(-HUGE_VALF);
};

/// Offers the first `blocks` of a sequence, by how well they match one token's queries.
void offer_blocks(const Problem& problem, const SequenceView& sequence, Index token, Index kv_head,
                  Index blocks, Best& best) {
  constexpr Index kPagesAhead = 4;
  const Kernel& kernel = *chosen_isa().kernel;
  const PageFormat& format = problem.format;
  const PageGrid grid(problem.layer.rule);
  const Index origin = problem.layer.rule.sink_tokens();
  const Index pages = ceil_div(blocks, kPageBlocks);
  const auto summaries_of = [&](Index page) {
    return sequence.pages[grid.sink_cells() + std::min(page, pages - 1)] +
           format.summaries_offset(kv_head);
  };
  // A stored summary is that of a tree's nodes in their order, and not along a path.
  const Index first_of_path =
      sequence.tree == nullptr ? blocks
                               : std::max<Index>(0, sequence.places.begin - origin) / kRecallBlock;

  alignas(kCacheLine) std::array<float, kMaxHeadDim + kSpreads> weights;
  alignas(kCacheLine) std::array<std::byte, kCacheLine + kPageBlocks*(kMaxHeadDim + kSpreads) * 2>
      of_path;
  kernel.weigh_queries(problem, sequence, token, kv_head, weights.data());
  for (Index page = 0; page < pages; ++page) {
    const Range own{page * kPageBlocks, std::min((page + 1) * kPageBlocks, blocks)};
    const std::byte* summaries = summaries_of(page);
    if (own.end > first_of_path) {
      std::copy_n(summaries, format.summaries.bytes, of_path.begin());
      for (Index block = std::max(own.begin, first_of_path); block < own.end; ++block) {
        summarise_path(problem.layer, format, sequence, token, kv_head,
                       origin + block * kRecallBlock, of_path.data());
      }
      summaries = of_path.data();
    }
    const std::array scores =
        kernel.match(format.summaries, weights.data(), summaries, summaries_of(page + kPagesAhead));
    for (Index block = own.begin; block < own.end; ++block) {
      best.offer(scores[block - own.begin], block);
    }
  }
}

/// Returns the end of the ids.
Index* recall(const Problem& problem, const SequenceView& sequence, Index token, Index kv_head,
              const Scratch& scratch, Index* ids) {
  const Index older = problem.listable(sequence, sequence.position_of(token)).other_keys.size();
  const Index blocks = older / kRecallBlock;
  const Index wanted = problem.most_ids() - 1;
  if (blocks <= wanted) {
    std::iota(ids, ids + blocks, Index{0});
    ids += blocks;
  } else {
    Best best(wanted, scratch);
    offer_blocks(problem, sequence, token, kv_head, blocks, best);
    ids = best.put(ids);
  }
  *ids = blocks;  // The one in which the window begins.
  return ids + 1;
}

}  // namespace

Index list_bytes(const Problem& problem) {
  if (!problem.has_lists()) return 0;
  const Index each = ListTable::heads(problem) * (problem.most_ids() + 1) * Index{sizeof(Index)};
  return std::min(problem.query.shape[0], (Index{1} << 61) / each) * each;
}

void make_list(const Problem& problem, const SequenceView& sequence, Index token, Index kv_head,
               const Scratch& scratch) {
  const Index row = sequence.first_token + token;
  Index* room = scratch.lists.room(row, kv_head);
  const Index* end = problem.selection != nullptr
                         ? problem.selection->put_in_order(row, kv_head, room + 1)
                         : recall(problem, sequence, token, kv_head, scratch, room + 1);
  room[0] = end - (room + 1);
}

}  // namespace sinkwell::cpu
