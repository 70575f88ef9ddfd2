#pragma once

#include <algorithm>
#include <vector>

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

/// The committed tokens of a sequence. Changing or destroying one needs the cache's mutex.
struct History {
  [[nodiscard]] Range keys(const Rule& rule) const { return held_keys(rule, length, oldest_query); }
  [[nodiscard]] bool holds_everything() const;
  [[nodiscard]] Index rewindable() const;
  /// What these layers take for a history of this extent.
  [[nodiscard]] Index bytes_of(Index tokens, Index oldest) const;
  /// The greatest length, up to `most`, from which every layer has the keys to go on.
  [[nodiscard]] Index longest_prefix(Index most) const;
  /// Its first `tokens`, which is such a length, on the same pages and with a reserve of `rewind`.
  [[nodiscard]] History prefix(Index tokens, Index rewind, Holder holder) const;

  std::vector<PageList> lists;
  Index length = 0;
  /// Every key that a query from this position on sees is held. At most `length`.
  Index oldest_query = 0;
};

}  // namespace sinkwell::detail
