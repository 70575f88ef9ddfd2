#pragma once

#include "cache/page_pool.h"
#include "core/grid.h"
#include "core/layer.h"

namespace sinkwell::detail {

/// How one layer's keys lie in pages, for a sequence or for a checkpoint.
class PageLayout {
 public:
  PageLayout(PagePool& pool, const CheckedLayer& layer)
      : pool_(&pool),
        layer_(&layer),
        grid_(layer.rule),
        page_bytes_(pool.store().page_bytes(layer.spec)) {}

  [[nodiscard]] Index page_bytes() const { return page_bytes_; }
  [[nodiscard]] const Rule& rule() const { return layer_->keeping; }
  [[nodiscard]] bool forgets() const { return rule().forgets(); }
  /// How many pages hold the sink tokens before `keys.end`, and these other `keys`.
  [[nodiscard]] Index pages_of(Range keys) const {
    return cells_to(keys.end) - pages_before(keys.begin);
  }
  /// The cell of the i-th of those pages.
  [[nodiscard]] Index cell_at(Index i, Range keys) const {
    return i < grid_.sink_cells() ? i : i + pages_before(keys.begin);
  }

 protected:
  [[nodiscard]] Index cells_to(Index length) const { return grid_.cells_of({0, length}).end; }
  /// How many pages lie between the sink pages and that of `key`.
  [[nodiscard]] Index pages_before(Index key) const {
    return grid_.cell_of(key) - grid_.sink_cells();
  }
  /// Visits those pages in `list`, each with its place among them. The last comes first, since a
  /// kept page leads to the one before it in one hop.
  template <class List, class Visit>
  void each_page_of(const List& list, Range keys, const Visit& visit) const {
    Page* page = nullptr;
    for (Index i = pages_of(keys) - 1; i >= 0; --i) {
      const bool is_chained = page != nullptr && page->previous != nullptr;
      page = is_chained ? page->previous : list.page(cell_at(i, keys));
      visit(i, *page);
    }
  }

  PagePool* pool_;
  const CheckedLayer* layer_;
  PageGrid grid_;
  Index page_bytes_;
};

}  // namespace sinkwell::detail
