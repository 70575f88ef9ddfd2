#pragma once

#include "backends/cuda/device/shared_block.h"

namespace sinkwell::cuda {

/// One thread's part in bringing tiles into shared memory: a quarter of one key and its value.
/// Only keys that some row sees are read. The others are zeros.
template <int Dim, DType Half>
class TileReader {
 public:
  using Shared = SharedBlock<Dim>;
  using Tile = typename Shared::Tile;

  SINKWELL_DEVICE TileReader(const Problem& problem, const Shared& shared)
      : problem_(problem), shared_(shared) {}

  /// Starts the copies. A chunk of fp8 goes where the first half of it will be once it is widened.
  SINKWELL_DEVICE void fetch(Pass pass, Tile& tile) const {
    typename Shared::Token& token = tile[own_key()];
    const int key = pass.first_key + own_key();
    if (!wanted(pass).holds(key)) {
      SINKWELL_UNROLL
      for (int i = 0; i < Shared::kChunks / 4; ++i) {
        token.key[own_chunk(i)] = token.value[own_chunk(i)] = {};
      }
      if (quarter() == 0) token.key_scale = token.value_scale = 0;
      return;
    }
    const RowBlock& block = shared_.block;
    const Place place = place_of(problem_, block.span, stored_at(shared_.walk.origin + key, pass));
    const Chunk* keys = token_in(problem_.keys, place, block.kv_head) + quarter();
    const Chunk* values = token_in(problem_.values, place, block.kv_head) + quarter();
    if (!is_fp8()) {
      SINKWELL_UNROLL
      for (int i = 0; i < Shared::kChunks; i += 4) {
        copy_async<16>(&token.key[quarter() + i], keys + i);
        copy_async<16>(&token.value[quarter() + i], values + i);
      }
      return;
    }
    SINKWELL_UNROLL
    for (int i = 0; i < Shared::kChunks / 2; i += 4) {
      copy_async<16>(&token.key[2 * (quarter() + i)], keys + i);
      copy_async<16>(&token.value[2 * (quarter() + i)], values + i);
    }
    if (problem_.keys.scales_offset != 0 && quarter() == 0) {
      copy_async<4>(&token.key_scale, scale_in(problem_.keys, place, block.kv_head));
      copy_async<4>(&token.value_scale, scale_in(problem_.values, place, block.kv_head));
    }
  }

  /// Waits for this thread's part, and widens it. Returns whether it has a value that is not finite
  /// and that some row must not feel.
  SINKWELL_DEVICE bool settle(Pass pass, Tile& tile) const {
    typename Shared::Token& token = tile[own_key()];
    wait_for_copies();
    if (is_fp8()) {
      SINKWELL_NO_UNROLL
      for (int i = 2 * quarter(); i < Shared::kChunks; i += 8) {
        widen_in_place(&token.key[i]);
        widen_in_place(&token.value[i]);
      }
    }
    if (shared_.walk.every.holds(pass.first_key + own_key())) return false;
    std::uint32_t found = 0;
    SINKWELL_NO_UNROLL
    for (int i = 0; i < Shared::kChunks / 4; ++i) {
      const Chunk chunk = token.value[own_chunk(i)];
      SINKWELL_UNROLL
      for (const std::uint32_t pair : chunk.words) found |= not_finite<Half>(pair);
    }
    return found != 0;
  }

  /// Replaces each value that is not finite with zero.
  SINKWELL_DEVICE void clean(Tile& tile) const {
    SINKWELL_NO_UNROLL
    for (int i = 0; i < Shared::kChunks / 4; ++i) {
      SINKWELL_UNROLL
      for (std::uint32_t& pair : tile[own_key()].value[own_chunk(i)].words) {
        pair &= ~((not_finite<Half>(pair) >> 15U) * 0xffffU);
      }
    }
  }

 private:
  /// Eight threads write in one go. With keys that are four apart, they reach all the banks.
  static SINKWELL_DEVICE int own_key() {
    const int group = thread_index() / 4;
    return (group & ~7) | (group & 1) << 2 | (group & 7) >> 1;
  }
  static SINKWELL_DEVICE int quarter() { return thread_index() % 4; }

  [[nodiscard]] SINKWELL_DEVICE bool is_fp8() const { return problem_.stored != Half; }

  /// The i-th of the chunks that only this thread touches before the barrier.
  [[nodiscard]] SINKWELL_DEVICE int own_chunk(int i) const {
    return is_fp8() ? 2 * quarter() + i % 2 + i / 2 * 8 : quarter() + 4 * i;
  }

  [[nodiscard]] SINKWELL_DEVICE Keys wanted(Pass pass) const {
    if (pass.token == Pass::kEveryToken) return shared_.walk.some;
    const int row = std::max(pass.token * problem_.group - shared_.block.first_row, 0);
    return shared_.queries[row].notes.keys;
  }

  /// The key at a node's position is the one of the token's ancestors that stands there.
  [[nodiscard]] SINKWELL_DEVICE Index stored_at(Index position, Pass pass) const {
    if (pass.token == Pass::kEveryToken) return position;
    const Span& span = shared_.block.span;
    const Index depth = position - span.first_position();
    if (depth < 0) return position;
    int node = pass.token;
    while (span.nodes[node].depth > depth) node = span.nodes[node].parent;
    return span.first_position() + node;
  }

  SINKWELL_DEVICE void widen_in_place(Chunk* two) const {
    const Chunk codes = two[0];
    SINKWELL_UNROLL
    for (int half = 0; half < 2; ++half) {
      Chunk wide;
      SINKWELL_UNROLL
      for (int i = 0; i < 4; ++i) {
        const std::uint32_t word = codes.words[2 * half + i / 2];
        wide.words[i] = widen_fp8_pair<Half>(problem_.stored, i % 2 == 0 ? word : word >> 16U);
      }
      two[half] = wide;
    }
  }

  const Problem& problem_;
  const Shared& shared_;
};

}  // namespace sinkwell::cuda
