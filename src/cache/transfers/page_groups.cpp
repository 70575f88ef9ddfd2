#include "cache/transfers/page_groups.h"

#include <iterator>
#include <map>
#include <tuple>

#include "cache/history.h"
#include "core/refusal.h"
#include "core/token_rows.h"

namespace sinkwell::detail {

std::vector<Range> PageGroup::runs(Index length, Index oldest_query, Index since) const {
  const PageGrid grid(rule);
  std::vector<Range> found;
  for (const Range keys : {rule.sink_keys(length - 1), held_keys(rule, length, oldest_query)}) {
    const Range cells = grid.cells_of(intersect(keys, {since, length}));
    for (Index cell = cells.begin; cell < cells.end; ++cell) {
      found.push_back(intersect(keys, grid.positions_of(cell)));
    }
  }
  return found;
}

PageGroups::PageGroups(const CacheState& cache) {
  std::map<std::tuple<Index, Index, bool>, std::size_t> places;
  for (std::size_t list = 0; list < cache.owners.size(); ++list) {
    const CheckedLayer& layer = cache.layer(cache.owners[list]);
    const std::tuple kind{layer.keeping.sink_tokens(), layer.keeping.reach(),
                          layer.spec.chunk.has_value()};
    const auto [place, is_new] = places.emplace(kind, size());
    if (is_new) push_back({.rule = layer.keeping, .lists = {}});
    PageGroup& group = at(place->second);
    group.lists.push_back(list);
    for (const Index bytes : token_bytes(layer.spec).all()) group.token_bytes += bytes;
  }
}

PageRun PageGroups::page_at(Index group, Index position) const {
  check_bounds("the group", group, 0, std::ssize(*this) - 1);
  check_bounds("the position", position, 0, kMaxLength);
  const PageGrid grid(at(group).rule);
  const Range positions = grid.positions_of(grid.cell_of(position));
  return {group, positions.begin, positions.end};
}

Index PageGroups::bytes_of(PageRun run) const {
  check_bounds("the end of a run", run.end, run.begin + 1, page_at(run.group, run.begin).end);
  return (run.end - run.begin) * at(run.group).token_bytes;
}

}  // namespace sinkwell::detail
