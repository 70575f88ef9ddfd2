#pragma once

#include <algorithm>
#include <vector>

#include "cache/kept_list.h"
#include "cache/page_list.h"

namespace sinkwell::detail {

/// The keys after the sink tokens that the queries from `oldest_query` on have seen or can see.
inline Range held_keys(const Rule& rule, Index length, Index oldest_query) {
  return {rule.recent_keys(oldest_query).begin, length};
}

/// The oldest query, from `oldest_query` on, that a reserve of `rewind` tokens asks for: the last
/// one of the shortest length that the reserve covers.
inline Index oldest_within(Index rewind, Index length, Index oldest_query) {
  return std::max(oldest_query, length - rewind - 1);
}

/// How far back a sequence may go, given whether any of its layers has lost a key.
inline Index rewindable(Index length, Index oldest_query, bool holds_everything) {
  return holds_everything ? length : std::max<Index>(0, length - oldest_query - 1);
}

/// Committed tokens, in a list of pages for each layer. Changing or destroying them needs the
/// cache's mutex.
template <class List>
struct BasicHistory {
  [[nodiscard]] Range keys(const Rule& rule) const { return held_keys(rule, length, oldest_query); }
  [[nodiscard]] bool holds_everything() const;
  [[nodiscard]] Index rewindable() const;
  /// What these layers take for a history of this extent.
  [[nodiscard]] Index bytes_of(Index tokens, Index oldest) const;
  /// Whether one of its lists holds these positions, which lie in one page.
  [[nodiscard]] bool holds(const List& list, Range positions) const {
    const Rule& rule = list.rule();
    return positions.end <= length &&
           (rule.is_sink(positions.begin) || positions.begin >= keys(rule).begin);
  }
  /// The greatest length, up to `most`, from which every layer has the keys to go on.
  [[nodiscard]] Index longest_prefix(Index most) const;
  /// The oldest query of its first `tokens` with a reserve of `rewind`.
  [[nodiscard]] Index oldest_of(Index tokens, Index rewind) const {
    return oldest_within(rewind, tokens, std::min(oldest_query, tokens));
  }
  /// Its first `tokens`, which is such a length, on the same pages and with a reserve of `rewind`.
  template <class To = PageList, class... Owner>
  [[nodiscard]] BasicHistory<To> prefix(Index tokens, Index rewind, Owner... owner) const {
    BasicHistory<To> part{.lists = {}, .length = tokens, .oldest_query = oldest_of(tokens, rewind)};
    part.lists.reserve(lists.size());
    for (const List& list : lists) part.lists.emplace_back(list, part.keys(list.rule()), owner...);
    return part;
  }

  std::vector<List> lists;
  Index length = 0;
  /// Every key that a query from this position on sees is held. At most `length`.
  Index oldest_query = 0;
};

/// Of a sequence, and of a checkpoint.
using History = BasicHistory<PageList>;
using KeptHistory = BasicHistory<KeptList>;

}  // namespace sinkwell::detail
