#pragma once

#include <cstddef>
#include <vector>

#include "cache/cache_state.h"
#include "sinkwell/detail/transfers.h"

namespace sinkwell::detail {

/// Page lists that keep the same keys, so that their pages can travel together.
struct PageGroup {
  /// The positions that each page holds of a history, leaving out the pages that end by `since`.
  [[nodiscard]] std::vector<Range> runs(Index length, Index oldest_query, Index since = 0) const;

  Rule rule;
  std::vector<std::size_t> lists;
  /// What one token takes outside its pages, in all of them.
  Index token_bytes = 0;
};

/// A cache's groups, in the order of their first layers. Stores depend on that order.
class PageGroups : public std::vector<PageGroup> {
 public:
  explicit PageGroups(const CacheState& cache);

  /// Both throw ArgumentError for what does not exist.
  [[nodiscard]] PageRun page_at(Index group, Index position) const;
  [[nodiscard]] Index bytes_of(PageRun run) const;
};

}  // namespace sinkwell::detail
