#pragma once

#include "backends/cuda/device/fragments.h"

// Where keys and values lie in shared memory.
namespace sinkwell::gpu {

/// So many lines of 128 bytes, swizzled.
template <int Lines>
struct Slab {
  [[nodiscard]] SINKWELL_DEVICE Chunk& at(unsigned line, unsigned chunk) {
    return chunks[line][chunk ^ line % kLineChunks];
  }

  Chunk chunks[Lines][kLineChunks];
};

/// Room in shared memory for one piece: 256 bytes of each of a tile's keys, or values, as operands.
struct Stage {
  static constexpr int kChunks = 2 * kLineChunks;

  [[nodiscard]] SINKWELL_DEVICE Chunk& at(unsigned key, unsigned chunk) {
    return slabs[chunk / kLineChunks].at(key, chunk % kLineChunks);
  }

  Slab<kTileKeys> slabs[2];
};

struct TileScales {
  float keys[kTileKeys];
  float values[kTileKeys];
  std::uint32_t outliers[kMostOutliers][kTileKeys];
};

/// One stage's worth of a tile.
struct Piece {
  [[nodiscard]] SINKWELL_DEVICE const Side& side(const Problem& problem) const {
    return is_of_values ? problem.values : problem.keys;
  }

  Pass pass;
  int first_channel;
  bool is_of_values;
  /// Whether it is weighted and summed, rather than scored.
  bool is_summed;
  /// Null unless the tile's scales come with it.
  TileScales* scales;
};

}  // namespace sinkwell::gpu
