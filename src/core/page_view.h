#pragma once

#include <cstddef>
#include <span>

#include "core/layer.h"
#include "core/mask_tiles.h"
#include "core/page_id.h"
#include "core/range.h"
#include "sinkwell/borrowed.h"
#include "sinkwell/tree.h"

namespace sinkwell {

/// One sequence's pages for one layer, by their number in the `PageGrid`. Owns nothing.
struct PageView {
  /// The sink pages, then the pages that follow the recycled ones.
  std::span<const PageId> ids;
  /// The memory of each id, for back ends.
  std::byte* const* addresses = nullptr;
  Index sink_pages = 0;
  Index recycled = 0;

  [[nodiscard]] PageId id(Index page) const {
    return ids[static_cast<std::size_t>(page < sink_pages ? page : page - recycled)];
  }
  [[nodiscard]] std::byte* operator[](Index page) const { return addresses[index_of(id(page))]; }
};

/// One sequence's part in one layer of a step, or in a call on a caller's own keys.
struct SequenceView {
  PageView pages = {};
  /// Where the step's tokens are stored. A chain's are its positions. A tree's nodes are stored in
  /// their order as if they were a chain, and those that are kept move at commit.
  Range places;
  /// Where the first of them is on the token axis of the call's tensors.
  Index first_token = 0;
  /// Null for a chain.
  const Tree* tree = nullptr;
  /// In place of `pages`, for keys that the caller owns. `places` are then the queries' positions.
  const borrowed::Entry* entry = nullptr;
  /// The entry's mask, if it has one, and the plan of that, if it has one.
  const ConstTensor* mask = nullptr;
  const detail::MaskTiles* mask_tiles = nullptr;

  [[nodiscard]] Rule rule(const CheckedLayer& layer) const {
    if (entry == nullptr) return layer.rule;
    return layer.rule.with_keys(mask_tiles == nullptr ? Range{0, entry->keys} : mask_tiles->keys());
  }

  /// The position of one of its tokens, which count from 0.
  [[nodiscard]] Index position_of(Index token) const {
    return places.begin + (tree == nullptr ? token : tree->depths()[token]);
  }

  /// The least range that covers the positions of some of its tokens.
  [[nodiscard]] Range positions_of(Range tokens) const {
    if (tree == nullptr) return tokens.shifted(places.begin);
    Range positions;
    for (Index token = tokens.begin; token < tokens.end; ++token) {
      positions = hull(positions, Range{0, 1}.shifted(position_of(token)));
    }
    return positions;
  }
};

}  // namespace sinkwell
