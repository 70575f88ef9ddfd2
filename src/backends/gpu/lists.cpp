#include "backends/gpu/lists.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <vector>

#include "core/refusal.h"

namespace sinkwell::gpu {
namespace {

constexpr Index kMostKeys = std::numeric_limits<int>::max() / 2;

/// Appends the start of each run that `ids` have among the keys that are `seen`.
ListedRuns list_runs(const Listable& listable, std::span<const Index> ids, Range seen,
                     std::vector<Index>& starts) {
  ListedRuns runs{.first_run = std::ssize(starts)};
  for (const Index id : ids) {
    const Range keys = intersect(listable.keys_of(id), seen);
    if (keys.empty()) continue;
    check_bounds("attention: on a GPU, a query's selected keys", runs.keys + keys.size(), 0,
                 kMostKeys);
    if (runs.keys == 0) runs.first_length = static_cast<int>(keys.size());
    runs.keys += static_cast<int>(keys.size());
    starts.push_back(keys.begin);
  }
  return runs;
}

}  // namespace

Outlook add_lists(const CallSite& site, const Batch& batch, Problem& problem, Parcel& parcel) {
  if (batch.selection == nullptr) return outlook_of(batch);
  if (site.runtime().is_captured(site.stream())) refuse_captured_selection();
  const Selection& selection = *batch.selection;
  const Index heads = selection.ids.shape[1];
  std::vector<ListedRuns> runs(2 * batch.query.shape[0] * heads);
  std::vector<Index> starts;
  std::vector<Index> room(selection.ids.shape[2]);
  Outlook outlook{.most_queries = 1};
  for (const SequenceView& view : batch.sequences) {
    for (Index own = 0; own < view.places.size(); ++own) {
      const Index token = view.first_token + own;
      const auto listable =
          Listable::selected(view.rule(batch.layer), view.position_of(own), selection.block);
      for (Index head = 0; head < heads; ++head) {
        const std::span ids(room.data(), selection.put_in_order(token, head, room.data()));
        ListedRuns* both = &runs[2 * (token * heads + head)];
        both[0] = list_runs(listable, ids, listable.sink_keys, starts);
        both[1] = list_runs(listable, ids, listable.other_keys, starts);
        outlook.most_segments =
            std::max(outlook.most_segments, ceil_div(both[0].keys, kSegmentTokens) +
                                                ceil_div(both[1].keys, kSegmentTokens));
      }
    }
  }
  problem.lists = {.heads = static_cast<int>(heads),
                   .block = static_cast<int>(std::min(selection.block, kMostKeys))};
  parcel.add(runs, problem.lists.runs);
  parcel.add(starts, problem.lists.starts);
  parcel.go_in_bulk();
  return outlook;
}

void refuse_captured_selection() {
  refuse("attention: select is given, but its ids are read on the host, which a graph cannot do. ",
         "Make this call outside the graph.");
}

}  // namespace sinkwell::gpu
