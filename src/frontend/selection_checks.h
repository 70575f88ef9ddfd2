#pragma once

#include <optional>

#include "core/batch.h"

// The checks of `select`. Each throws ArgumentError.
namespace sinkwell {

/// All but its ids.
std::optional<Selection> checked_selection(const std::optional<Integers<3>>& select, Index block,
                                           const Batch& batch);

/// That each id of the sequence's tokens is -1, or a block that starts among its `keys`.
void check_ids(const Selection& selection, const SequenceView& sequence, Index keys);

/// Calls `visit(token, head, id)` for each of them, where `token` counts from its first.
template <class Visit>
void for_each_id(const Selection& selection, const SequenceView& sequence, const Visit& visit) {
  for (Index token = 0; token < sequence.places.size(); ++token) {
    for (Index head = 0; head < selection.ids.shape[1]; ++head) {
      for (Index place = 0; place < selection.ids.shape[2]; ++place) {
        visit(token, head, selection.id(sequence.first_token + token, head, place));
      }
    }
  }
}

}  // namespace sinkwell
