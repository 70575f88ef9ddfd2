#pragma once

#include "backends/sycl/device/products.h"
#include "backends/sycl/device/reader.h"
#include "backends/sycl/device/softmax.h"

namespace sinkwell::gpu::xe {

/// One work-item's part in attending up to `Rows` rows, for up to `Width` channels of their values.
template <int Rows, int Width>
class Attention {
  using Sums = Products<Rows>::Sums;
  static constexpr int kPieces = Width / kPieceChannels;

 public:
  SINKWELL_DEVICE Attention(const Problem& problem, Local<Rows>& local)
      : problem_(problem), local_(local), block_(local.block), reader_(problem, local) {}

  [[nodiscard]] SINKWELL_DEVICE std::uint64_t bytes_read() const { return reader_.bytes_read(); }

  /// The second axis of the grid shares out the states.
  SINKWELL_DEVICE void run() {
    for (int state = static_cast<int>(block_index().y); state < block_.states;
         state += static_cast<int>(grid_size().y)) {
      Sums totals[kPieces] = {};
      start(state);
      for (int i = block_.end_of_state(state - 1); i < block_.end_of_state(state); ++i) {
        Sums sums[kPieces] = {};
        enter(i);
        for (Pass pass = local_.walk.first_pass(block_); local_.walk.has(pass);
             pass = local_.walk.after(block_, pass)) {
          reader_.find_tile(pass);
          sync_block();
          reader_.read_wanted_pairs();
          score();
          for (int row = warp_index(); row < rows(); row += kItems / kWarp)
            weigh(problem_, local_, pass, row);
          sum(pass, sums);
        }
        merge(sums, totals);
      }
      finish(state, totals);
    }
  }

 private:
  /// With the one row of padding that an odd number needs.
  [[nodiscard]] SINKWELL_DEVICE int rows() const { return (block_.rows + 1) & -2; }
  [[nodiscard]] SINKWELL_DEVICE int first_channel(int piece) const {
    return block_.first_channel + piece * kPieceChannels;
  }

  /// Calls `visit(piece, i)` for the work-item's sums.
  template <class Visit>
  SINKWELL_DEVICE void for_each_sum(const Visit& visit) const {
    SINKWELL_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      SINKWELL_UNROLL
      for (int i = 0; i < Rows / 2; ++i) {
        if (first_channel(piece) < problem_.values.channels && own_row(i) < block_.rows)
          visit(piece, i);
      }
    }
  }

  SINKWELL_DEVICE void start(int state) const {
    sync_block();
    if (const int row = thread_index(); row < block_.rows) {
      local_.rows[row].total = state == 0 ? first_weights(problem_, block_.head_of(problem_, row))
                                          : Weights{0, kNoReference};
    }
    sync_block();
  }

  /// The queries are read again only where streaming positions move them: after the sink tokens.
  SINKWELL_DEVICE void enter(int segment) {
    sync_block();
    if (thread_index() == 0) local_.walk = Walk(problem_, block_, segment);
    reader_.forget_pairs();
    sync_block();
    if (const int row = thread_index(); row < rows()) {
      local_.rows[row].notes = local_.walk.notes_of(problem_, block_, row);
      local_.rows[row].segment = {0, kNoReference};
    }
    const Index queries = block_.query_of(problem_, 0, local_.walk.origin);
    if (queries != queries_) reader_.read_queries();
    queries_ = queries;
  }

  /// A value query scores the values too.
  SINKWELL_DEVICE void score() {
    Sums scores = {};
    for (int side = 0; side < (problem_.value_query.data == nullptr ? 1 : 2); ++side) {
      const int channels = (side == 0 ? problem_.keys : problem_.values).channels;
      const float* queries = local_.queries() + side * problem_.value_query_offset();
      for (int first = 0; first < channels; first += kPieceChannels) {
        reader_.read_piece(side == 1, first, false);
        sync_block();
        Products<Rows>::score(queries + first, query_floats(problem_), local_.piece,
                              std::min(+kPieceChannels, channels - first), rows(), scores);
        sync_block();
      }
    }
    SINKWELL_UNROLL
    for (int i = 0; i < Rows / 2; ++i) local_.rows[own_row(i)].scores[own_column()] = scores[i];
    sync_block();
  }

  SINKWELL_DEVICE void sum(Pass pass, Sums (&sums)[kPieces]) {
    const bool cleans =
        !local_.walk.every.holds_all(pass.first_key) && !problem_.values.is_scaled();
    SINKWELL_NO_UNROLL
    for (int piece = 0; piece < kPieces && first_channel(piece) < problem_.values.channels;
         ++piece) {
      const bool tainted = any_in_block(reader_.read_piece(true, first_channel(piece), cleans));
      Sums own;
      SINKWELL_UNROLL
      for (int i = 0; i < Rows / 2; ++i)
        own[i] = 2 * i < rows() ? sums[piece][i] * local_.rows[own_row(i)].blend.own : 0;
      Products<Rows>::sum(local_.rows, local_.piece, rows(), own);
      SINKWELL_UNROLL
      for (int i = 0; i < Rows / 2; ++i) sums[piece][i] = own[i];
      if (tainted) poison(pass, first_channel(piece) + own_column(), sums[piece]);
      sync_block();
    }
  }

  /// A zero weight does not hide a NaN, so values that are not finite are replaced with zero unless
  /// every row sees them. This reads them again, and gives NaN to the rows that see one.
  SINKWELL_DEVICE void poison(Pass pass, int channel, Sums& sums) const {
    for (int slot = 0; slot < kTileKeys && channel < problem_.values.channels; ++slot) {
      const Index token = local_.addresses[1][slot];
      if (token == 0 || is_finite(load_channel(problem_.values, token, channel))) continue;
      SINKWELL_NO_UNROLL
      for (int i = 0; 2 * i < rows(); ++i) {
        const int row = own_row(i);
        float bias = 0;
        if (sees(problem_, block_, local_.walk, pass, row, local_.rows[row].notes,
                 pass.first_key + slot, bias))
          sums[i] = kNotANumber;
      }
    }
  }

  SINKWELL_DEVICE void merge(const Sums (&sums)[kPieces], Sums (&totals)[kPieces]) const {
    if (thread_index() < block_.rows) {
      RowState& row = local_.rows[thread_index()];
      row.blend = row.total.merge(row.segment);
    }
    sync_block();
    for_each_sum([&](int piece, int i) {
      totals[piece][i] = local_.rows[own_row(i)].blend(totals[piece][i], sums[piece][i]);
    });
  }

  /// Leaves the state for the merge if there is to be one, and otherwise writes the result.
  SINKWELL_DEVICE void finish(int state, const Sums (&totals)[kPieces]) const {
    SINKWELL_NO_UNROLL
    for (int i = 0; 2 * i < rows(); ++i) {
      const int row = own_row(i);
      SINKWELL_NO_UNROLL
      for (int piece = 0; piece < kPieces && first_channel(piece) < problem_.values.channels;
           ++piece) {
        const int channel = first_channel(piece) + own_column();
        const FloatPair pair{totals[piece][i], across_lanes(totals[piece][i], 1)};
        if (row < block_.rows && channel % 2 == 0 && channel < problem_.values.channels)
          write(state, row, channel, pair);
      }
    }
  }

  SINKWELL_DEVICE void write(int state, int row, int channel, FloatPair pair) const {
    const Weights weights = local_.rows[row].total;
    const Index index = block_.index_of(problem_, row);
    if (problem_.states != nullptr) {
      const State kept(problem_, index, state);
      kept.pairs[channel / 2] = pair;
      if (channel == 0) *kept.weights = weights;
      return;
    }
    const RowWriter writer(problem_, block_, row, weights);
    writer.write(channel, writer.normalised(pair));
    if (channel == 0) write_lse(problem_, index, weights);
  }

  const Problem& problem_;
  Local<Rows>& local_;
  const RowBlock& block_;
  Reader<Rows> reader_;
  /// Where those in local memory came from.
  Index queries_ = 0;
};

}  // namespace sinkwell::gpu::xe
