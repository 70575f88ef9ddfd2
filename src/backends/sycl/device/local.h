#pragma once

#include "backends/gpu/device/walk.h"

// What a work-group of the attention kernel keeps in local memory.
namespace sinkwell::gpu::xe {

/// A piece is so many channels of a tile's keys, or of its values.
inline constexpr int kPieceChannels = 64;
/// Each work-item has one key of the scores, or one channel of a piece of the sums, in every other
/// row.
inline constexpr int kItems = 2 * kTileKeys;
static_assert(kPieceChannels == kTileKeys);

SINKWELL_DEVICE int own_column() { return thread_index() & (kTileKeys - 1); }
SINKWELL_DEVICE int own_row(int i) { return 2 * i + thread_index() / kTileKeys; }

struct Piece {
  /// The padding puts the same channels of neighbouring keys in different banks.
  alignas(kChunkBytes) float keys[kTileKeys][kPieceChannels + 4];
};

struct RowState {
  RowNotes notes;
  Weights segment;
  Weights total;
  /// What the row's sums must be multiplied by: for a tile the first, and for a segment both.
  Blend blend;
  /// The tile's scores, and then its weights.
  alignas(kChunkBytes) float scores[kTileKeys];
};

enum class PairState : std::uint8_t { absent, wanted, present };

/// The floats of a query in local memory: its channels, and then its pairs.
constexpr int query_floats(const Problem& problem) {
  return problem.query_channels() + problem.query_pair_floats();
}

/// The queries follow it.
template <int Rows>
struct Local {
  static constexpr std::size_t bytes(int rows, int channels) {
    return sizeof(Local) + sizeof(float) * rows * channels;
  }
  [[nodiscard]] SINKWELL_DEVICE float* queries() { return reinterpret_cast<float*>(this + 1); }
  [[nodiscard]] SINKWELL_DEVICE FloatPair* pairs_of(const Problem& problem, int row) {
    return reinterpret_cast<FloatPair*>(queries() + Index{row} * query_floats(problem) +
                                        problem.query_channels());
  }

  Piece piece;
  RowState rows[Rows];
  /// Of the tile's keys, and of its values. An address is 0 if no row sees the key.
  Index addresses[2][kTileKeys];
  float scales[2][kTileKeys];
  OutlierWord outliers[kMostOutliers][kTileKeys];
  PairState pairs[kMostTags];
  RowBlock block;
  Walk walk;
};

}  // namespace sinkwell::gpu::xe
