#pragma once

#include "backends/cuda/device/tile_reader.h"

// What a block keeps in shared memory.
namespace sinkwell::gpu::mma {

inline constexpr int kMostWarps = 8;

/// One of the pieces that each tile has: its keys, its values if a value query scores them, and
/// then the values of the block's slice.
struct alignas(8) Part {
  std::int16_t first_channel;
  /// For one that is scored: where it starts in the queries, and how far it goes.
  std::uint8_t first_chunk;
  std::uint8_t chunks;
  bool is_of_values;
  bool is_summed;
  bool ends_scores;
  bool ends_tile;
};

/// Those without rows only read.
constexpr int warps_for(int rows) { return std::max(4, rows / kWarpRows); }

struct WarpArea {
  WarpNotes notes;
  Runs runs;
};

constexpr int query_slabs(int channels, int bytes) {
  return (channels * bytes - 1) / kLineBytes + 1;
}

/// Each warp's queries follow it, and then each warp's area.
template <class Engine>
struct alignas(kLineBytes) Shared {
  using Reader = TileReader<Engine::kBytes>;
  static constexpr int kPiece = Reader::kPieceChannels;

  static constexpr std::size_t query_bytes(int rows, int channels) {
    return static_cast<std::size_t>(rows) * query_slabs(channels, Engine::kBytes) * kLineBytes;
  }
  /// With room to align it.
  static constexpr std::size_t bytes(int rows, int channels) {
    return kLineBytes + sizeof(Shared) + query_bytes(rows, channels) +
           warps_for(rows) * sizeof(WarpArea);
  }

  SINKWELL_DEVICE void start(const Problem& problem) {
    common.find(problem);
    int count = 0;
    const auto add = [&](bool is_of_values, Range channels, int in_queries) {
      SINKWELL_NO_UNROLL
      for (auto first = static_cast<int>(channels.begin); first < channels.end; first += kPiece) {
        const int depth =
            (std::min(+kPiece, static_cast<int>(channels.end) - first) + kDepth - 1) & -kDepth;
        parts[count++] = {static_cast<std::int16_t>(first),
                          static_cast<std::uint8_t>((in_queries + first) / Reader::kChunkChannels),
                          static_cast<std::uint8_t>(depth / Reader::kChunkChannels),
                          is_of_values,
                          in_queries < 0,
                          false,
                          false};
      }
    };
    const int values = problem.values.channels;
    add(false, {0, problem.keys.channels}, 0);
    if (problem.value_query.data != nullptr) add(true, {0, values}, problem.value_query_offset());
    parts[count - 1].ends_scores = true;
    const int first = common.block.first_channel;
    add(true, {first, std::min(first + problem.tiling.width, values)}, -1);
    parts[count - 1].ends_tile = true;
  }

  Stage stages[Engine::kStages];
  /// They come with one of a tile's two or more pieces, so the stages hold at most two tiles'.
  TileScales scales[2];
  static_assert(Engine::kStages <= 4);
  /// Keys and values may each end in a part of a piece, and a slice is two.
  Part parts[kMostScored / kPiece + 4];
  BlockNotes common;
};

}  // namespace sinkwell::gpu::mma
