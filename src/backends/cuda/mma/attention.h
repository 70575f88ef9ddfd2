#pragma once

#include "backends/cuda/device/logits.h"
#include "backends/cuda/device/totals.h"
#include "backends/cuda/mma/engines.h"
#include "backends/cuda/mma/shared.h"

namespace sinkwell::gpu::mma {

/// One warp's work.
template <class Engine, int Width>
class Attention {
  using Reader = TileReader<Engine::kBytes>;
  static constexpr int kPiece = Reader::kPieceChannels;
  static constexpr int kStages = Engine::kStages;

 public:
  SINKWELL_DEVICE Attention(const Problem& problem, Shared<Engine>& shared)
      : problem_(problem),
        shared_(shared),
        area_(reinterpret_cast<WarpArea*>(after_queries(problem.tiling.rows))[warp_index()]) {}

  /// The second axis of the grid shares out the states.
  SINKWELL_DEVICE void run() {
    Totals<Width> memory;
    Totals<Width>& totals = in_memory(memory);
    SINKWELL_NO_UNROLL
    for (int state = static_cast<int>(block_index().y); state < block().states;
         state += static_cast<int>(grid_size().y)) {
      totals.start(problem_, block(), first_row(), state);
      SINKWELL_NO_UNROLL
      for (int i = block().end_of_state(state - 1); i < block().end_of_state(state); ++i) {
        notes().enter(problem_, block(), first_row(), i);
        fetch_queries();
        Softmax<Width> softmax(notes());
        attend_segment(softmax);
        if (has_rows()) totals.merge(problem_, shared_.common, notes(), first_row(), softmax);
      }
      totals.finish(problem_, block(), first_row(), state);
    }
  }

 private:
  struct Cursor {
    Pass pass;
    std::int16_t part;
    /// Which of `Shared::scales` the tile has.
    std::int16_t parity;
  };

  [[nodiscard]] SINKWELL_DEVICE const RowBlock& block() const { return shared_.common.block; }
  [[nodiscard]] SINKWELL_DEVICE WarpNotes& notes() const { return area_.notes; }

  /// In a decode only one warp has rows. Blocks differ in which, so that all the schedulers work.
  static SINKWELL_DEVICE int first_row() {
    const unsigned turned = warp_index() + block_index().x + block_index().y;
    return static_cast<int>(turned & (block_size() / kWarp - 1)) * kWarpRows;
  }
  [[nodiscard]] SINKWELL_DEVICE bool has_rows() const { return first_row() < block().rows; }

  [[nodiscard]] SINKWELL_DEVICE std::byte* after_queries(int rows) const {
    return reinterpret_cast<std::byte*>(&shared_ + 1) +
           Shared<Engine>::query_bytes(rows, problem_.query_channels());
  }
  [[nodiscard]] SINKWELL_DEVICE WarpQueries queries() const {
    return {reinterpret_cast<Slab<kWarpRows>*>(after_queries(first_row()))};
  }

  [[nodiscard]] SINKWELL_DEVICE Piece piece_of(Cursor at, Part part) const {
    const bool has_scales =
        part.ends_scores && (problem_.keys.is_scaled() || problem_.values.is_scaled());
    return {at.pass, part.first_channel, part.is_of_values, part.is_summed,
            has_scales ? &shared_.scales[at.parity] : nullptr};
  }

  [[nodiscard]] SINKWELL_DEVICE Cursor after(Cursor at, Part part) const {
    if (!part.ends_tile) return {at.pass, static_cast<std::int16_t>(at.part + 1), at.parity};
    return {notes().walk.after(block(), at.pass), 0, static_cast<std::int16_t>(1 - at.parity)};
  }

  /// They come with the segment's first piece.
  SINKWELL_DEVICE void fetch_queries() const {
    if (!has_rows()) return;
    const int chunks = problem_.query_channels() / Reader::kChunkChannels;
    SINKWELL_NO_UNROLL
    for (int row = lane_index() / 8; row < kWarpRows; row += 4) {
      const bool is_real = first_row() + row < block().rows;
      const Index address = block().query_of(problem_, first_row() + row, notes().walk.origin);
      SINKWELL_NO_UNROLL
      for (int chunk = lane_index() % 8; chunk < chunks; chunk += 8) {
        Chunk& target = queries().at(row, chunk);
        if (is_real && chunk < problem_.query_rows.chunks) {
          copy_async<16>(&target, at_address<const Chunk>(address) + chunk);
        } else {
          target = {};
        }
      }
    }
  }

  /// The one barrier of a turn says both that its piece has arrived, and that the last is done
  /// with.
  SINKWELL_DEVICE void attend_segment(Softmax<Width>& softmax) const {
    const Walk& walk = notes().walk;
    const Reader reader(problem_, shared_.common, walk, area_.runs, block_size() / kWarp);
    const bool computes = has_rows();
    Cursor fetched{walk.first_pass(block()), 0, 0};
    Cursor taken = fetched;
    Scores scores = {};
    SINKWELL_NO_UNROLL
    for (unsigned turn = 0; walk.has(taken.pass); ++turn) {
      const bool has_piece = turn + 1 >= kStages;
      const unsigned stage = (turn + 1) % kStages;
      const Part part = shared_.parts[taken.part];
      wait_for_copies<kStages - 2>();
      if (has_piece) reader.settle(piece_of(taken, part), shared_.stages[stage]);
      sync_block();
      if (walk.has(fetched.pass)) {
        const Part later = shared_.parts[fetched.part];
        reader.fetch(piece_of(fetched, later), shared_.stages[turn % kStages]);
        fetched = after(fetched, later);
      }
      commit_copies();
      if (!has_piece) continue;
      if (computes && is_seen(taken.pass)) take(taken, part, stage, scores, softmax);
      taken = after(taken, part);
    }
  }

  [[nodiscard]] SINKWELL_DEVICE bool is_seen(Pass pass) const {
    return notes().walk.every.holds_all(pass.first_key) ||
           any_in_warp(
               notes().rows[lane_index() % kWarpRows].seen_in(pass).holds_any(pass.first_key));
  }

  SINKWELL_DEVICE void take(Cursor at, Part part, unsigned stage, Scores& scores,
                            Softmax<Width>& softmax) const {
    if (part.is_summed) return sum(part, shared_.stages[stage], scores, softmax);
    if (at.part == 0) for_each(scores, [](float& x, int, int) { x = 0; });
    Engine::score(problem_.keys.operand, queries(), part.first_chunk, shared_.stages[stage],
                  part.chunks, scores);
    if (part.ends_scores) weigh(at.pass, shared_.scales[at.parity], scores, softmax);
  }

  SINKWELL_DEVICE void weigh(Pass pass, const TileScales& scales, Scores& scores,
                             Softmax<Width>& softmax) const {
    scale_scores(notes(), problem_.keys.is_scaled() ? scales.keys : nullptr, scores);
    add_outliers(problem_, block(), notes(), first_row(), scales, scores);
    cap_and_bias(problem_, notes(), pass, scores);
    add_mask(problem_, block(), notes(), first_row(), pass, scores);
    hide(notes(), pass, scores);
    softmax.rescale(softmax.weigh(scores));
    if (problem_.values.is_scaled()) {
      softmax.count(scores);
      const float* own = scales.values + first_column();
      for_each(scores, [&](float& x, int, int key) { x *= own[key]; });
    }
    Engine::finish(problem_.values, softmax, scores);
  }

  /// Registers have no addresses, so each slab of the slice has code of its own. Columns beyond the
  /// values' last channel sum whatever lies there, and are never read.
  template <int Channel = 0>
  SINKWELL_DEVICE void sum(Part part, Stage& stage, const Scores& weights,
                           Softmax<Width>& softmax) const {
    constexpr int kLine = kPiece / 2;
    constexpr int kSlab = Channel / kLine % 2;
    const bool is_its_piece =
        Width <= kPiece || (part.first_channel & (Width - 1)) == Channel / kPiece * kPiece;
    if (is_its_piece && (kSlab == 0 || part.chunks > kLineChunks)) {
      Engine::template sum<Channel / 8>(problem_.values.operand, weights, stage.slabs[kSlab],
                                        softmax.sums);
    }
    if constexpr (Channel + kLine < Width) sum<Channel + kLine>(part, stage, weights, softmax);
  }

  const Problem& problem_;
  Shared<Engine>& shared_;
  WarpArea& area_;
};

}  // namespace sinkwell::gpu::mma
