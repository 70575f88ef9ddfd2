#include "cache/history.h"

namespace sinkwell::detail {

bool History::holds_everything() const {
  return std::ranges::all_of(lists, [this](const PageList& list) {
    return keys(list.rule()).begin == list.rule().sink_tokens();
  });
}

Index History::rewindable() const {
  return detail::rewindable(length, oldest_query, holds_everything());
}

History History::prefix(Index tokens, Index rewind) const {
  History part{.lists = {},
               .length = tokens,
               .oldest_query = oldest_within(rewind, tokens, std::min(oldest_query, tokens))};
  part.lists.reserve(lists.size());
  for (const PageList& list : lists) part.lists.emplace_back(list, part.keys(list.rule()));
  return part;
}

}  // namespace sinkwell::detail
