#include "cache/transfers/sharing.h"

#include <algorithm>
#include <iterator>

#include "cache/admission.h"
#include "core/refusal.h"

namespace sinkwell::detail {
namespace {

/// A checkpoint that has these positions in all the group's lists, or null.
const KeptHistory* holder_of(const PageGroup& group, Range positions,
                             const std::vector<Relative>& relatives) {
  const Index cell = PageGrid(group.rule).cell_of(positions.begin);
  for (const auto& [checkpoint, common] : relatives) {
    if (common < positions.end) break;
    const KeptHistory& history = checkpoint->history;
    const auto has = [&](std::size_t list) {
      const KeptList& own = history.lists[list];
      return history.holds(own, positions) && !own.page(cell)->is_written;
    };
    if (std::ranges::all_of(group.lists, has)) return &history;
    // With full attention, all who share a page share the ones before it too.
    if (!group.rule.forgets()) break;
  }
  return nullptr;
}

/// Holds pages as a sequence does, so that they do not give way.
class Held {
 public:
  Held(PagePool& pool, const std::vector<std::vector<Page*>>& pages) : pool_(pool), pages_(pages) {
    each(&PagePool::retain);
  }
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  Held(Held&&) = delete;
  Held& operator=(Held&&) = delete;
  ~Held() { each(&PagePool::release); }

 private:
  void each(void (PagePool::*change)(Page&) noexcept) const noexcept {
    for (const std::vector<Page*>& list : pages_) {
      for (Page* page : list) {
        if (page != nullptr) (pool_.*change)(*page);
      }
    }
  }

  PagePool& pool_;
  const std::vector<std::vector<Page*>>& pages_;
};

}  // namespace

Sharing::Sharing(CacheState& cache, const PageGroups& groups, const Wanted& wanted)
    : cache_(&cache),
      length_(std::ssize(wanted.tokens)),
      oldest_query_(wanted.oldest_query),
      pages_(cache.owners.size()) {
  check_bounds("the oldest query", oldest_query_, 0, length_);
  const std::vector<Relative> relatives =
      cache.prefixes->relatives(wanted.tokens, wanted.name_space);
  for (Index group = 0; group < std::ssize(groups); ++group) {
    share(groups, group, relatives, wanted.whole_pages);
  }
  plan_.fits =
      plan_.bytes <= room_of(cache) && all_bytes_ <= cache.prefixes->checkpoints().max_bytes();
}

void Sharing::share(const PageGroups& groups, Index group, const std::vector<Relative>& relatives,
                    bool whole_pages) {
  const PageGroup& own = groups[group];
  Index bytes = 0;
  for (const std::size_t list : own.lists) {
    bytes += cache_->pool.store().page_bytes(cache_->layer(cache_->owners[list]).spec);
  }
  for (const Range positions : own.runs(length_, oldest_query_)) {
    const KeptHistory* holder = holder_of(own, positions, relatives);
    const Index cell = PageGrid(own.rule).cell_of(positions.begin);
    for (const std::size_t list : own.lists) {
      Page* page = holder != nullptr ? holder->lists[list].page(cell) : nullptr;
      pages_[list].push_back(page);
      if (page != nullptr && page->sequences == 0) plan_.bytes += page->bytes;
    }
    all_bytes_ += bytes;
    if (holder != nullptr) continue;
    missing_bytes_ += bytes;
    plan_.bytes += bytes;
    plan_.missing.push_back(whole_pages ? groups.page_at(group, positions.begin)
                                        : PageRun{group, positions.begin, positions.end});
  }
}

History Sharing::take_pages(std::string_view call) const {
  check_room(*cache_, plan_.bytes, call, "Free a sequence");
  const Held held(cache_->pool, pages_);
  make_room(*cache_, missing_bytes_);
  History history{.lists = {}, .length = length_, .oldest_query = oldest_query_};
  take_room(*cache_, missing_bytes_, call, "Free a sequence", [&] {
    history.lists.reserve(pages_.size());
    for (std::size_t i = 0; i < pages_.size(); ++i) {
      PageList& list = history.lists.emplace_back(cache_->pool, cache_->layer(cache_->owners[i]));
      list.restore(history.keys(list.rule()), pages_[i]);
    }
  });
  return history;
}

}  // namespace sinkwell::detail
