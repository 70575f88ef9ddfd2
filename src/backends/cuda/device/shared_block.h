#pragma once

#include "backends/cuda/device/places.h"

// What a block of the attention kernel keeps in shared memory.
namespace sinkwell::cuda {

inline constexpr int kAttentionThreads = 4 * kWarp;
/// Half a page. A tile's keys are the bits of one word.
inline constexpr int kTileKeys = 32;

/// The keys from `begin` up to `end`, counted from a segment's first position.
struct Keys {
  std::int16_t begin;
  std::int16_t end;

  /// A bit for each of them in the tile that starts at `first`.
  [[nodiscard]] SINKWELL_DEVICE std::uint32_t in_tile(int first) const {
    const int low = std::max(begin - first, 0);
    const int high = std::min(end - first, +kTileKeys);
    return low < high ? ~0U >> (kTileKeys - (high - low)) << low : 0;
  }
  [[nodiscard]] SINKWELL_DEVICE bool holds(int key) const { return begin <= key && key < end; }
};

/// One turn of the kernel's loop. Each path through a tree has its own keys at the nodes'
/// positions, so a tile that holds nodes is taken once for each token, and hidden from the others.
struct Pass {
  static constexpr int kEveryToken = -1;

  int first_key;
  int token;
};

/// What a row needs in the current segment.
struct alignas(16) RowNotes {
  Keys keys;
  /// -1 for a row that is only padding.
  int token;
  /// For ALiBi: from the segment's first position to the query, and the slope in base 2.
  float distance;
  float slope;

  [[nodiscard]] SINKWELL_DEVICE std::uint32_t seen_in(Pass pass) const {
    const bool takes_part = pass.token == Pass::kEveryToken || pass.token == token;
    return takes_part ? keys.in_tile(pass.first_key) : 0;
  }
};

/// The block's way through the current segment.
struct Walk {
  Index origin;
  /// The keys that some row sees, and committed ones that every row sees.
  Keys some;
  Keys every;
  int first_tile;
  /// The tiles before any node, and those with one more pass for each token and later tile.
  int common_tiles;
  int passes;
  /// Takes a score to a logit, or to the argument of the softcap's tanh.
  float scale;
};

/// Each row is an odd number of chunks long, so that the eight rows of a matrix lie in different
/// banks. The odd chunk holds the row's notes, or the key's scales.
template <int Dim>
struct SharedBlock {
  static constexpr int kChunks = Dim / 8;
  static constexpr int kRows = block_rows(Dim);

  struct Query {
    Chunk chunks[kChunks];
    RowNotes notes;
  };
  struct Token {
    Chunk key[kChunks];
    Chunk value[kChunks];
    float key_scale;
    float value_scale;
  };
  using Tile = Token[kTileKeys];

  Query queries[kRows];
  /// One is being read while the other arrives.
  Tile tiles[2];
  RowBlock block;
  Walk walk;

  [[nodiscard]] SINKWELL_DEVICE Pass pass(int index) const {
    const int among_nodes = index - walk.common_tiles;
    if (among_nodes < 0) return {(walk.first_tile + index) * kTileKeys, Pass::kEveryToken};
    return {(walk.first_tile + walk.common_tiles + among_nodes / block.tokens) * kTileKeys,
            block.first_token + among_nodes % block.tokens};
  }
};

// The least that a block can have on any device from sm_80 on: that of sm_86, sm_89 and sm_120.
static_assert(sizeof(SharedBlock<kLargestHead>) <= 99 * 1024);

}  // namespace sinkwell::cuda
