#pragma once

#include "backends/cpu/generic/logits.h"
#include "backends/cpu/generic/lookahead.h"

// From a tile's scores to its weights, in place, and into the rows' softmax states.
namespace sinkwell::cpu::SINKWELL_ISA {

/// One for each slot of a tile. Null for what is not quantised.
struct TileScales {
  const float* keys;
  const float* values;
};

/// Some rows' scores for one tile. Every pointer is to the first of those rows.
struct Fold {
  Index rows;
  /// Null if the scores have been made logits already. Otherwise scaling is all that they need.
  const RowInTile* in_tile;
  float* scores;
  SoftmaxStates states;
  TileScales scales;
  bool for_lse;
  /// A state may not be rescaled while weights that were made from it wait for their values.
  bool may_rescale;
};

constexpr Index kTurnsPerRow = 2;

SINKWELL_INLINE bool are_finite(const float* scales) {
  Floats zeros{};
  SINKWELL_UNROLL
  for (Index i = 0; i < kPageTokens; i += kLanes) zeros = madd(load(scales + i), Floats{}, zeros);
  return lanes_of(zeros != 0) == 0;
}

/// Returns how many rows it folded, which is all of them unless one needs a rescaling.
template <class Arithmetic>
Index fold_rows(const Fold& __restrict given, Lookahead& __restrict lookahead) {
  const auto& [rows, in_tile, scores, states, scales, for_lse, may_rescale] = given;
  Fetcher own = lookahead.share(kTurnsPerRow * rows);
  const bool finite = is_quantised(Arithmetic::kStorage) && are_finite(scales.values);
  Index row = 0;
  for (; row < rows; ++row) {
    float* first = scores + row * kScoresStride;
    own.take_turn(kTurnsPerRow * row);
    const float factor = in_tile == nullptr ? 1 : in_tile[row].scaling.factor;
    const TileLogits logits = scaled(first, factor, scales.keys);
    Floats largest = logits[0];
    SINKWELL_UNROLL
    for (std::size_t i = 1; i < logits.size(); ++i) largest = max(logits[i], largest);
    if (!states[row].has_room_for(largest)) [[unlikely]] {
      if (!may_rescale) break;
      states[row].make_room_for(largest);
    }
    own.take_turn(kTurnsPerRow * row + 1);
    states[row].template fold<Arithmetic>(logits, first, scales.values, finite, for_lse);
  }
  if constexpr (is_quantised(Arithmetic::kStorage)) Arithmetic::pack_weights(scores, row);
  return row;
}

/// A fold that goes a few rows at a time.
class Folding {
 public:
  Folding(Index (*fold)(const Fold&, Lookahead&), const Fold& rows) : fold_(fold), left_(rows) {}

  [[nodiscard]] Index rows_left() const { return left_.rows; }

  /// Folds up to `most` more rows, but none from the first that may not be rescaled.
  SINKWELL_INLINE void advance(Index most, Lookahead& lookahead) {
    const Index all = left_.rows;
    left_.rows = std::min(all, most);
    const Index done = fold_(left_, lookahead);
    left_.rows = all - done;
    if (left_.in_tile != nullptr) left_.in_tile += done;
    left_.scores += done * kScoresStride;
    left_.states = left_.states.from(done);
  }

  void allow_rescaling() { left_.may_rescale = true; }

 private:
  Index (*fold_)(const Fold&, Lookahead&);
  Fold left_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
