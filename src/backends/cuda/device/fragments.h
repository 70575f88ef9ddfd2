#pragma once

#include "backends/gpu/device/walk.h"
#include "vendor/ampere.h"

// Which elements of a warp's matrices a lane holds. A warp has 16 rows. Of each 16 x 8 fragment of
// sums, element e is in row lane / 4 + 8 * (e / 2) and column 2 * (lane % 4) + e % 2. So a lane has
// two rows of its own, 0 and 1, and shares them with three others. wgmma's sums are the same.
namespace sinkwell::gpu {

inline constexpr int kWarpRows = 16;

SINKWELL_DEVICE int row_in_warp(int own) { return 8 * own + lane_index() / 4; }
SINKWELL_DEVICE int first_column() { return 2 * (lane_index() % 4); }

/// For one tile: its scores, then its logits, and then its weights.
using Scores = float[kTileKeys / 8][4];
/// The weights as left-hand fragments of 16 keys. Two fragments of sums are laid out like one.
using Rounded = std::uint32_t[kTileKeys / 16][4];

/// Calls `visit(score, own row, key)`, with keys counted from the lane's first column.
template <class Visit>
SINKWELL_DEVICE void for_each(Scores& scores, const Visit& visit) {
  SINKWELL_UNROLL
  for (int column = 0; column < kTileKeys / 8; ++column) {
    SINKWELL_UNROLL
    for (int e = 0; e < 4; ++e) visit(scores[column][e], e / 2, 8 * column + e % 2);
  }
}

/// What a warp needs in the current segment. It is in shared memory, to spare the registers, and
/// each warp has its own, so that none waits for another.
struct WarpNotes {
  /// `first_row` is the warp's, in the block.
  SINKWELL_DEVICE void enter(const Problem& problem, const RowBlock& block, int first_row,
                             int segment) {
    const Walk next(problem, block, segment);
    sync_warp();
    if (lane_index() == 0) walk = next;
    if (lane_index() < kWarpRows) {
      rows[lane_index()] = next.notes_of(problem, block, first_row + lane_index());
    }
    sync_warp();
  }

  [[nodiscard]] SINKWELL_DEVICE const RowNotes& of(int own) const { return rows[row_in_warp(own)]; }

  RowNotes rows[kWarpRows];
  Walk walk;
};

/// What all the threads of a block have in common.
struct BlockNotes {
  SINKWELL_DEVICE void find(const Problem& problem) {
    block = find_block(problem);
    tainted = false;
  }

  RowBlock block;
  /// Whether a value that is not finite has been replaced with zero.
  bool tainted;
};

/// Shared memory from its first multiple of `Alignment` on.
template <unsigned Alignment, class Shared>
SINKWELL_DEVICE Shared& aligned_shared() {
  auto* first = static_cast<std::byte*>(shared_memory());
  return *reinterpret_cast<Shared*>(first + (0U - shared_address(first)) % Alignment);
}

}  // namespace sinkwell::gpu
