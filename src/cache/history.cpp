#include "cache/history.h"

#include "cache/budget.h"

namespace sinkwell::detail {

bool History::holds_everything() const {
  return std::ranges::all_of(lists, [this](const PageList& list) {
    return keys(list.rule()).begin == list.rule().sink_tokens();
  });
}

Index History::rewindable() const {
  return detail::rewindable(length, oldest_query, holds_everything());
}

Index History::bytes_of(Index tokens, Index oldest) const {
  Index bytes = 0;
  for (const PageList& list : lists) {
    const Index pages = list.pages_of(held_keys(list.rule(), tokens, oldest));
    bytes = add_product(bytes, pages, list.page_bytes());
  }
  return bytes;
}

Index History::longest_prefix(Index most) const {
  Index tokens = std::min(most, length);
  // A layer that has lost a key can still go on from its sink tokens, if the others can too.
  const auto falls_short = [&](const PageList& list) {
    const Rule& rule = list.rule();
    return tokens > rule.sink_tokens() && rule.recent_keys(tokens).begin < keys(rule).begin;
  };
  while (true) {
    const auto list = std::ranges::find_if(lists, falls_short);
    if (list == lists.end()) return tokens;
    tokens = list->rule().sink_tokens();
  }
}

History History::prefix(Index tokens, Index rewind, Holder holder) const {
  History part{.lists = {},
               .length = tokens,
               .oldest_query = oldest_within(rewind, tokens, std::min(oldest_query, tokens))};
  part.lists.reserve(lists.size());
  for (const PageList& list : lists) part.lists.emplace_back(list, part.keys(list.rule()), holder);
  return part;
}

}  // namespace sinkwell::detail
