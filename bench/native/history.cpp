#include "history.h"

#include <algorithm>
#include <array>
#include <iterator>

#include "cache/handles.h"
#include "cache/sequence_state.h"
#include "cache/step_state.h"
#include "core/grid.h"
#include "core/refusal.h"

namespace sinkwell::bench {

void copy_history(const Sequence& source, Sequence& sequence, std::int64_t tokens) {
  const detail::SequenceState& original = *detail::state_of(source);
  const PageView pages = original.lists().front().view();
  const Index period = std::ssize(pages.ids);
  if (period == 0 || period * kPageTokens != original.length()) {
    refuse("copy_history: the source must hold all its tokens, in whole pages.");
  }
  if (tokens == 0) return;

  const auto& cache = detail::state_of(sequence)->cache();
  const PageStore& store = cache->pool.store();
  const std::array entries{StepEntry{sequence, tokens}};
  const detail::StepHandle step = detail::StepState::begin(cache, entries);
  for (const Index index : cache->owners) {
    step->attend_layer(
        "copy_history", index,
        [&](const CheckedLayer& layer, std::span<const SequenceView> views,
            Replayer* /*replayer*/) {
          if (store.page_bytes(layer.spec) != store.page_bytes(original.cache()->layer(0).spec)) {
            refuse("copy_history: the source's layer must have the same shape and storage.");
          }
          const Range places = views[0].places;
          const Range seen = intersect(places, layer.rule.recent_keys(places.end - 1));
          const Range cells = PageGrid(layer.rule).cells_of(seen);
          for (Index page = cells.begin; page < cells.end; ++page) {
            std::copy_n(pages[page % period], store.page_bytes(layer.spec), views[0].pages[page]);
          }
        });
  }
  step->commit();
}

}  // namespace sinkwell::bench
