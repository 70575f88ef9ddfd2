#pragma once

#include "backends/cuda/hopper/shared.h"

namespace sinkwell::gpu::hopper {

/// One thread's part in filling the stages.
class Producer {
 public:
  SINKWELL_DEVICE Producer(const Problem& problem, Shared& shared)
      : problem_(problem), shared_(shared) {}

  SINKWELL_DEVICE void run() {
    const auto nothing = [](int) {};
    for_each_segment(block(), nothing, [&](int i) { copy_segment(i); }, nothing);
  }

 private:
  /// The pieces that the threads' own copies may have in flight.
  static constexpr int kLag = 3;

  [[nodiscard]] SINKWELL_DEVICE const RowBlock& block() const { return shared_.common.block; }
  [[nodiscard]] SINKWELL_DEVICE WarpNotes& notes() const { return shared_.warps[warp_index()]; }

  [[nodiscard]] SINKWELL_DEVICE Piece after(const Piece& piece) const {
    if (!piece.is_of_values) return {piece.pass, 0, true, true, nullptr};
    return {notes().walk.after(block(), piece.pass), 0, false, false, nullptr};
  }

  /// A cache's page is already as wgmma wants it. But values that some row must not feel are
  /// cleaned.
  [[nodiscard]] SINKWELL_DEVICE bool goes_in_bulk(const Piece& piece) const {
    const Walk& walk = notes().walk;
    return piece.side(problem_).swizzled && piece.pass.token == Pass::kEveryToken &&
           (piece.is_summed ? walk.every : walk.some).holds_all(piece.pass.first_key);
  }

  SINKWELL_DEVICE void fetch(const TileReader<2>& reader, const Piece& piece,
                             unsigned number) const {
    shared_.wait_for_room(number);
    if (!goes_in_bulk(piece)) return reader.fetch(piece, shared_.stage(number));
    sync_warp();  // No lane may miss the phase that it waits for.
    if (lane_index() != 0) return;
    Barrier& full = shared_.full[number % Shared::kStages];
    if (warp_index() != 0) return arrive(full);
    const int bytes = kTileKeys * 2 * problem_.keys.channels;
    arrive_expecting(full, bytes);
    copy_in_bulk(&shared_.stage(number), at_address<const void>(reader.run_of(piece)), bytes, full);
  }

  SINKWELL_DEVICE void settle(const TileReader<2>& reader, const Piece& piece,
                              unsigned number) const {
    if (goes_in_bulk(piece)) return;
    wait_for_copies<kLag>();
    reader.settle(piece, shared_.stage(number));
    publish_writes();
    sync_warp();
    if (lane_index() == 0) arrive(shared_.full[number % Shared::kStages]);
  }

  SINKWELL_DEVICE void copy_segment(int segment) {
    notes().enter(problem_, block(), problem_.tiling.rows, segment);
    const Walk& walk = notes().walk;
    const TileReader<2> reader(problem_, shared_.common, walk, shared_.runs[warp_index()],
                               kGroupWarps);
    Piece fetched{walk.first_pass(block()), 0, false, false, nullptr};
    Piece settled = fetched;
    SINKWELL_NO_UNROLL
    for (unsigned number = next_; walk.has(settled.pass); ++number) {
      if (walk.has(fetched.pass)) {
        fetch(reader, fetched, number);
        fetched = after(fetched);
      }
      commit_copies();
      if (number - next_ < kLag) continue;
      settle(reader, settled, next_++);
      settled = after(settled);
    }
  }

  const Problem& problem_;
  Shared& shared_;
  /// The number of the next piece to settle.
  unsigned next_ = 0;
};

}  // namespace sinkwell::gpu::hopper
