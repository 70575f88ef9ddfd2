#pragma once

#include "backends/cuda/device/rope.h"
#include "backends/cuda/device/shared_block.h"
#include "backends/cuda/device/state.h"

// Makes a block's rows ready for a segment. This is the only place where the rule is consulted.
namespace sinkwell::cuda {

/// Those of `keys` that lie in `segment`, whose cell starts at `origin`.
SINKWELL_DEVICE Keys within(Range keys, Range segment, Index origin) {
  const Range both = intersect(keys, segment).shifted(-origin);
  if (both.empty()) return {0, 0};
  return {static_cast<std::int16_t>(both.begin), static_cast<std::int16_t>(both.end)};
}

SINKWELL_DEVICE Index origin_of(const Rule& rule, Range segment) {
  return segment.begin - Grid<kSegmentTokens>(rule).slot_of(segment.begin);
}

SINKWELL_DEVICE RowNotes notes_of(const Problem& problem, const RowBlock& block, int row,
                                  Range segment) {
  if (row >= block.rows) return {{0, 0}, -1, 0, 0};
  const Rule rule = block.rule(problem);
  const Index origin = origin_of(rule, segment);
  const int token = block.token_of(problem, row);
  const Index position = block.span.first_position() + block.span.depth_of(token);
  return {within(rule.keys_around(position, segment.begin), segment, origin), token,
          static_cast<float>(rule.apparent_position(position, segment.begin) - origin),
          factor_at(problem.alibi_slopes, block.sequence, block.head_of(problem, row)) * kLog2E};
}

SINKWELL_DEVICE Walk walk_of(const Problem& problem, const RowBlock& block, Range segment) {
  const Rule rule = block.rule(problem);
  Walk walk{};
  walk.origin = origin_of(rule, segment);
  walk.some = within(segment, segment, walk.origin);
  walk.first_tile = walk.some.begin / kTileKeys;
  const int tiles = (walk.some.end + kTileKeys - 1) / kTileKeys - walk.first_tile;
  walk.common_tiles = tiles;
  Range every = intersect(rule.keys_around(block.positions.begin, segment.begin),
                          rule.keys_around(block.positions.end - 1, segment.begin));
  if (const Index nodes = block.span.first_position();
      block.span.nodes != nullptr && nodes < segment.end) {
    const Index first = std::max(nodes, segment.begin) - walk.origin;
    walk.common_tiles = static_cast<int>(first) / kTileKeys - walk.first_tile;
    every.end = std::min(every.end, walk.origin + round_down(first, kTileKeys));
  }
  walk.every = within(every, segment, walk.origin);
  walk.passes = walk.common_tiles + (tiles - walk.common_tiles) * block.tokens;
  const float descale = factor_at(problem.q_descale, block.sequence, block.kv_head) *
                        factor_at(problem.k_descale, block.sequence, block.kv_head);
  walk.scale = problem.scale * descale * (problem.softcap == 0 ? kLog2E : 1 / problem.softcap);
  return walk;
}

template <int Dim, DType Half>
SINKWELL_DEVICE void fetch_queries(const Problem& problem, SharedBlock<Dim>& shared) {
  constexpr int kChunks = SharedBlock<Dim>::kChunks;
  const RowBlock& block = shared.block;
  const ConstTensor& query = problem.query;
  const int chunk = thread_index() % kChunks;
  const int padded = static_cast<int>(round_up(block.rows, SharedBlock<Dim>::kRows / 4));
  SINKWELL_NO_UNROLL
  for (int row = thread_index() / kChunks; row < padded; row += kAttentionThreads / kChunks) {
    Chunk& target = shared.queries[row].chunks[chunk];
    if (row >= block.rows) {
      target = {};
      continue;
    }
    const Index step = query.strides[2];
    const Index first = head_of(query, block.span.first_query + block.token_of(problem, row),
                                block.head_of(problem, row)) +
                        Index{8} * chunk * step;
    const Index address = reinterpret_cast<Index>(query.data) + 2 * first;
    if (query.dtype == Half && step == 1 && address % 16 == 0) {
      copy_async<16>(&target, reinterpret_cast<const void*>(address));
      continue;
    }
    SINKWELL_NO_UNROLL
    for (int i = 0; i < 8; i += 2) {
      target.words[i / 2] = pack<Half>(load_as(query.dtype, query.data, first + i * step),
                                       load_as(query.dtype, query.data, first + (i + 1) * step));
    }
  }
  wait_for_copies();
}

/// Rotates them in place, to where they stand as seen from `key`. A warp takes a row at a time.
template <int Dim, DType Half>
SINKWELL_DEVICE void rotate_queries(const Problem& problem, SharedBlock<Dim>& shared, Index key) {
  const RowBlock& block = shared.block;
  const Rotary& rotary = problem.rotary;
  SINKWELL_NO_UNROLL
  for (int row = thread_index() / kWarp; row < block.rows; row += kAttentionThreads / kWarp) {
    const Index depth =
        rotary.queries_advance ? block.span.depth_of(block.token_of(problem, row)) : 0;
    const Index position = problem.rule.apparent_position(block.span.rotary_base + depth, key);
    auto* halves = reinterpret_cast<std::uint16_t*>(shared.queries[row].chunks);
    SINKWELL_NO_UNROLL
    for (int pair = thread_index() % kWarp; pair < rotary.pairs; pair += kWarp) {
      const ChannelPair channels = channels_of(rotary, pair);
      float x = widen<Half>(halves[channels.first]);
      float y = widen<Half>(halves[channels.second]);
      rotate(rotary, pair, position, x, y);
      const std::uint32_t both = pack<Half>(x, y);
      halves[channels.first] = static_cast<std::uint16_t>(both);
      halves[channels.second] = static_cast<std::uint16_t>(both >> 16U);
    }
  }
}

/// `earlier_key` is one of the block's previous segment, or -1. The queries are read again only
/// where streaming positions move them: after the sink tokens.
template <int Dim, DType Half>
SINKWELL_DEVICE void enter_segment(const Problem& problem, SharedBlock<Dim>& shared, Range segment,
                                   Index earlier_key) {
  const RowBlock& block = shared.block;
  const bool rotates = problem.rotary.pairs > 0;
  const Index last = block.positions.end - 1;
  sync_block();
  if (earlier_key < 0 || (rotates && problem.rule.apparent_position(last, earlier_key) !=
                                         problem.rule.apparent_position(last, segment.begin))) {
    fetch_queries<Dim, Half>(problem, shared);
    if (rotates) {
      sync_block();
      rotate_queries<Dim, Half>(problem, shared, segment.begin);
    }
  }
  if (const int row = thread_index(); row < SharedBlock<Dim>::kRows) {
    shared.queries[row].notes = notes_of(problem, block, row, segment);
  }
  if (thread_index() == 0) shared.walk = walk_of(problem, block, segment);
  sync_block();
}

}  // namespace sinkwell::cuda
