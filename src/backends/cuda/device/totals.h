#pragma once

#include "backends/cuda/device/softmax.h"
#include "backends/gpu/device/codes.h"

namespace sinkwell::gpu {

/// A lane's part of its rows' softmax over the segments of one state. It is touched once for 1,024
/// keys, and the registers are full, so it lives in local memory. `first_row` is the warp's.
template <int Width>
class Totals {
 public:
  SINKWELL_DEVICE void start(const Problem& problem, const RowBlock& block, int first_row,
                             int state) {
    for_each_row(block, first_row, [&](int own, int row) {
      weights_[own] = state == 0 ? first_weights(problem, block.head_of(problem, row))
                                 : Weights{0, kNoReference};
      for (FloatPair& pair : values_[own]) pair = {0, 0};
    });
  }

  SINKWELL_DEVICE void merge(const Problem& problem, const BlockNotes& common,
                             const WarpNotes& notes, int first_row, const Softmax<Width>& segment) {
    SINKWELL_UNROLL
    for (int own = 0; own < 2; ++own) {
      const Weights later = segment.weights(own);
      if (notes.of(own).token < 0) continue;
      const Blend blend = weights_[own].merge(later);
      SINKWELL_UNROLL
      for (int column = 0; column < Width / 8; ++column) {
        FloatPair& total = values_[own][column];
        const float (&four)[4] = segment.sums[column];
        total = {blend(total.low, four[2 * own]), blend(total.high, four[2 * own + 1])};
      }
    }
    if (common.tainted) poison(problem, common.block, notes, first_row);
  }

  /// Leaves the state for the merge if there is to be one, and otherwise writes the result.
  SINKWELL_DEVICE void finish(const Problem& problem, const RowBlock& block, int first_row,
                              int state) const {
    const bool has_weights = block.first_channel + first_column() == 0;
    for_each_row(block, first_row, [&](int own, int row) {
      const Index index = block.index_of(problem, row);
      if (problem.states != nullptr) {
        const State kept(problem, index, state);
        for_each_pair(problem, block, [&](int column, int channel) {
          kept.pairs[channel / 2] = values_[own][column];
        });
        if (has_weights) *kept.weights = weights_[own];
        return;
      }
      const RowWriter writer(problem, block, row, weights_[own]);
      for_each_pair(problem, block, [&](int column, int channel) {
        writer.write(channel, writer.normalised(values_[own][column]));
      });
      if (has_weights) write_lse(problem, index, weights_[own]);
    });
  }

 private:
  /// Calls `visit(own row, row of the block)` for those that are not padding.
  template <class Visit>
  static SINKWELL_DEVICE void for_each_row(const RowBlock& block, int first_row,
                                           const Visit& visit) {
    SINKWELL_NO_UNROLL
    for (int own = 0; own < 2 && first_row + row_in_warp(own) < block.rows; ++own) {
      visit(own, first_row + row_in_warp(own));
    }
  }

  /// Calls `visit(column of fragments, channel)` for the lane's pairs of the values' channels.
  template <class Visit>
  static SINKWELL_DEVICE void for_each_pair(const Problem& problem, const RowBlock& block,
                                            const Visit& visit) {
    const int first = block.first_channel + first_column();
    const int columns = std::min(Width / 8, (problem.values.channels - first + 7) / 8);
    SINKWELL_UNROLL_BY_4
    for (int column = 0; column < columns; ++column) visit(column, first + 8 * column);
  }

  /// A zero weight does not hide a NaN, so values that are not finite are replaced with zero unless
  /// every row sees them. This reads those values again, and gives NaN to the rows that see one.
  SINKWELL_DEVICE void poison(const Problem& problem, const RowBlock& block, const WarpNotes& notes,
                              int first_row) {
    const Side& side = problem.values;
    const Walk& walk = notes.walk;
    for_each_row(block, first_row, [&](int own, int row) {
      const int token = notes.of(own).token;
      SINKWELL_NO_UNROLL
      for (int key = notes.of(own).keys.begin; key < notes.of(own).keys.end; ++key) {
        if (walk.every.holds(key)) continue;
        if (has_mask(problem, block) && bias_of(problem, block, token, block.head_of(problem, row),
                                                walk.origin + key) == -kInfinity) {
          continue;
        }
        const Place place = walk.place_of(problem, block, key, token);
        const Index address = token_in(side, place, block.kv_head);
        SINKWELL_NO_UNROLL
        for (int i = 0; i < Width / 4; ++i) {
          const int channel = block.first_channel + first_column() + i / 2 * 8 + i % 2;
          if (channel >= side.channels) break;
          const float found = side.is_scaled() ? *scale_in(side, place, block.kv_head)
                                               : load_channel(side, address, channel);
          FloatPair& total = values_[own][i / 2];
          if (!is_finite(found)) (i % 2 == 0 ? total.low : total.high) = kNotANumber;
        }
      }
    });
  }

  FloatPair values_[2][Width / 8];
  Weights weights_[2];
};

}  // namespace sinkwell::gpu
