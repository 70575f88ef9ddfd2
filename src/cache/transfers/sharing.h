#pragma once

#include <vector>

#include "cache/prefixes.h"
#include "cache/transfers/page_groups.h"

namespace sinkwell::detail {

/// Which pages of a wanted prefix the checkpoints have already. It needs the cache's mutex.
class Sharing {
 public:
  Sharing(CacheState& cache, const PageGroups& groups, const Wanted& wanted);

  [[nodiscard]] const LoadPlan& plan() const { return plan_; }
  /// The prefix on those pages, and on new ones for the missing runs. Throws CapacityError.
  [[nodiscard]] History take_pages(std::string_view call) const;

 private:
  void share(const PageGroups& groups, Index group, const std::vector<Relative>& relatives,
             bool whole_pages);

  CacheState* cache_;
  Index length_;
  Index oldest_query_;
  /// For each list, and each of its pages in order. Null where one is missing.
  std::vector<std::vector<Page*>> pages_;
  Index missing_bytes_ = 0;
  Index all_bytes_ = 0;
  LoadPlan plan_;
};

}  // namespace sinkwell::detail
