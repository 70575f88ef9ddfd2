#include "cache/history.h"

#include "cache/budget.h"

namespace sinkwell::detail {

template <class List>
bool BasicHistory<List>::holds_everything() const {
  return std::ranges::all_of(lists, [this](const List& list) {
    return keys(list.rule()).begin == list.rule().sink_tokens();
  });
}

template <class List>
Index BasicHistory<List>::rewindable() const {
  return detail::rewindable(length, oldest_query, holds_everything());
}

template <class List>
Index BasicHistory<List>::bytes_of(Index tokens, Index oldest) const {
  Index bytes = 0;
  for (const List& list : lists) {
    const Index pages = list.pages_of(held_keys(list.rule(), tokens, oldest));
    bytes = add_product(bytes, pages, list.page_bytes());
  }
  return bytes;
}

template <class List>
Index BasicHistory<List>::longest_prefix(Index most) const {
  Index tokens = std::min(most, length);
  // A layer that has lost a key can still go on from its sink tokens, if the others can too.
  const auto falls_short = [&](const List& list) {
    const Rule& rule = list.rule();
    return tokens > rule.sink_tokens() && rule.recent_keys(tokens).begin < keys(rule).begin;
  };
  while (true) {
    const auto list = std::ranges::find_if(lists, falls_short);
    if (list == lists.end()) return tokens;
    tokens = list->rule().sink_tokens();
  }
}

template struct BasicHistory<PageList>;
template struct BasicHistory<KeptList>;

}  // namespace sinkwell::detail
