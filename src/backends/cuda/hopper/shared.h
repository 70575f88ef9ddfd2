#pragma once

#include "backends/cuda/device/tile_reader.h"
#include "vendor/hopper.h"

// What the warpgroups of a block have in common.
namespace sinkwell::gpu::hopper {

inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kGroupWarps * kWarp;
inline constexpr int kTeamRows = kGroupWarps * kWarpRows;
inline constexpr int kTeams = 2;
inline constexpr int kThreads = (1 + kTeams) * kGroupThreads;
/// A swizzle repeats after eight lines, and wgmma takes it from the address.
inline constexpr int kSwizzleBytes = 8 * kLineBytes;

/// A tile is two pieces, its keys and then its values. They are numbered through the block's life.
struct Shared {
  static constexpr unsigned kStages = 8;

  [[nodiscard]] SINKWELL_DEVICE Stage& stage(unsigned piece) { return stages[piece % kStages]; }
  SINKWELL_DEVICE void wait_for_room(unsigned piece) {
    wait_for_phase(empty[piece % kStages], static_cast<int>(~piece / kStages % 2));
  }
  SINKWELL_DEVICE void wait_for(unsigned piece) {
    wait_for_phase(full[piece % kStages], static_cast<int>(piece / kStages % 2));
  }
  /// Each warp that reads says so once.
  SINKWELL_DEVICE void release(unsigned piece) {
    if (lane_index() == 0) arrive(empty[piece % kStages]);
  }

  Stage stages[kStages];
  Barrier full[kStages];
  Barrier empty[kStages];
  WarpNotes warps[kThreads / kWarp];
  Runs runs[kGroupWarps];
  BlockNotes common;
};

/// Calls `visit(segment)` for each of this block's, between the `start` and the `end` of its state.
template <class Start, class Visit, class End>
SINKWELL_DEVICE void for_each_segment(const RowBlock& block, const Start& start, const Visit& visit,
                                      const End& end) {
  SINKWELL_NO_UNROLL
  for (int state = static_cast<int>(block_index().y); state < block.states;
       state += static_cast<int>(grid_size().y)) {
    start(state);
    SINKWELL_NO_UNROLL
    for (int i = block.end_of_state(state - 1); i < block.end_of_state(state); ++i) visit(i);
    end(state);
  }
}

}  // namespace sinkwell::gpu::hopper
