#pragma once

#include "backends/cuda/device/stage.h"
#include "backends/gpu/device/codes.h"

namespace sinkwell::gpu {

/// A run is a warp's keys of one tile, if all are wanted, lie evenly in one page, and can be copied
/// as they are. Nearly all are, and finding them once for a segment leaves little more than the
/// copies.
struct Runs {
  /// Of the first key, and of the first value. 0 where there is no run.
  Index addresses[2][kSegmentTiles];
};

/// One thread's part in bringing pieces into shared memory, with eight lanes to a key. Only keys
/// that some row sees are read. The others become something finite. `Bytes` is an operand's size.
template <int Bytes>
class TileReader {
 public:
  static constexpr int kChunkChannels = kChunkBytes / Bytes;
  static constexpr int kPieceChannels = Stage::kChunks * kChunkChannels;

  /// For one segment. The block's first so many `warps` read, which are four or eight.
  SINKWELL_DEVICE TileReader(const Problem& problem, BlockNotes& common, const Walk& walk,
                             Runs& runs, int warps)
      : problem_(problem), common_(common), walk_(walk), runs_(runs), keys_(warps == 4 ? 16 : 8) {
    static_assert(2 * kSegmentTiles == kWarp);
    const int side = lane_index() / kSegmentTiles;
    const int tile = lane_index() % kSegmentTiles;
    runs.addresses[side][tile] =
        find_run(side == 0 ? problem.keys : problem.values, tile * kTileKeys + first_key());
    sync_warp();
  }

  [[nodiscard]] SINKWELL_DEVICE Index run_of(const Piece& piece) const {
    return runs_.addresses[piece.is_of_values ? 1 : 0]
                          [static_cast<unsigned>(piece.pass.first_key) / kTileKeys];
  }

  /// Starts the copies. Codes go to one of the two chunks that they will fill.
  SINKWELL_DEVICE void fetch(const Piece& piece, Stage& stage) const {
    if (const Index run = run_of(piece); run != 0) return fetch_run(piece, run, stage);
    const Side& side = piece.side(problem_);
    const Index found = find_key(piece);
    SINKWELL_NO_UNROLL
    for (int own = lane_index() / 8; own < keys_; own += 4) {
      const Index token = from_lane(found, own);
      SINKWELL_NO_UNROLL
      for (int i = 0; i < (has_codes(side) ? 1 : 2); ++i) {
        const int chunk = own_chunk(side, i);
        fetch_chunk(side, token, piece.first_channel + chunk * kChunkChannels,
                    stage.at(first_key() + own, chunk));
      }
    }
  }

  /// Once this thread's copies have come: widens its codes, and takes out what is not finite from
  /// values that some row must not feel.
  SINKWELL_DEVICE void settle(const Piece& piece, Stage& stage) const {
    const Side& side = piece.side(problem_);
    if (has_codes(side) && piece.first_channel + part() * kDepth < side.channels)
      widen(side, stage);
    const int tile = piece.pass.first_key;
    if (walk_.every.holds_all(tile)) return;
    if (const int key = first_key() + lane_index();
        piece.scales != nullptr && problem_.values.is_scaled() && lane_index() < keys_ &&
        !walk_.every.holds(tile + key) && !is_finite(piece.scales->values[key])) {
      piece.scales->values[key] = 0;
      common_.tainted = true;
    }
    if (!piece.is_summed || side.is_scaled()) return;
    SINKWELL_NO_UNROLL
    for (int i = 0; i < keys_ / 2; ++i) {
      const int key = first_key() + i / 2 * 4 + lane_index() / 8;
      const int chunk = own_chunk(side, i % 2);
      if (!walk_.every.holds(tile + key) &&
          is_used(side, piece.first_channel + chunk * kChunkChannels)) {
        clean(side, stage.at(key, chunk));
      }
    }
  }

 private:
  [[nodiscard]] SINKWELL_DEVICE int first_key() const { return warp_index() * keys_; }
  /// Which of a key's eight lanes this is.
  static SINKWELL_DEVICE int part() { return lane_index() % 8; }

  static SINKWELL_DEVICE bool has_codes(const Side& side) {
    return Bytes == 2 && side.in_chunks && side.dtype != side.operand;
  }
  static SINKWELL_DEVICE bool has_operands(const Side& side) {
    return side.in_chunks && side.dtype == side.operand;
  }
  static SINKWELL_DEVICE bool is_used(const Side& side, int channel) {
    return (channel & -kDepth) < side.channels;
  }

  /// The two chunks of a key that only this thread touches before the barrier. At each of them, the
  /// eight lanes reach all the banks.
  static SINKWELL_DEVICE int own_chunk(const Side& side, int i) {
    return has_codes(side) ? 2 * part() + (i ^ part() / 4) : part() + i * kLineChunks;
  }

  /// The lane's first key of a tile. It also has the one that is 4 later, and if the warp has 16,
  /// the two that are 8 later than those, and swizzled alike.
  [[nodiscard]] SINKWELL_DEVICE int own_key() const { return first_key() + lane_index() / 8; }
  static constexpr int kEightKeys = 8 * kLineChunks;

  [[nodiscard]] SINKWELL_DEVICE Index find_run(const Side& side, int key) const {
    const RowBlock& block = common_.block;
    const Paging paging = block.span.paging;
    if (!walk_.some.holds(key) || !walk_.some.holds(key + keys_ - 1) ||
        key >= walk_.first_with_nodes || paging == Paging::listed_slots ||
        block.listed != nullptr || !(has_codes(side) || has_operands(side))) {
      return 0;
    }
    const Place place = walk_.place_of(problem_, block, key, Pass::kEveryToken);
    const bool fits = paging == Paging::own_pages || place.offset + keys_ <= problem_.page_size;
    return fits ? token_in(side, place, block.kv_head) : 0;
  }

  SINKWELL_DEVICE void fetch_run(const Piece& piece, Index run, Stage& stage) const {
    const Side& side = piece.side(problem_);
    const Index stride = side.token_stride;
    if (piece.scales != nullptr && lane_index() < keys_) {
      // Only a cache's pages have scales, and there a tile is a page.
      fetch_scales(run - first_key() * stride - side.base, first_key() + lane_index(),
                   *piece.scales);
    }
    const int key = own_key();
    const bool widens = has_codes(side);
    const int chunk = own_chunk(side, 0);
    const int channel = piece.first_channel + (widens ? part() * kDepth : chunk * kChunkChannels);
    Chunk* const targets[2] = {&stage.at(key, chunk), &stage.at(key + 4, chunk)};
    const Index token = run + (key - first_key()) * stride;
    // Calls `visit(target, source)` for the lane's keys, given the first two's sources.
    const auto for_each_key = [&](int slab, Index first, Index second, const auto& visit) {
      const int offset = slab * kSlabBytes / kChunkBytes;
      visit(targets[0][offset], first);
      visit(targets[1][offset], second);
      if (keys_ == 8) return;
      visit(targets[0][offset + kEightKeys], first + 8 * stride);
      visit(targets[1][offset + kEightKeys], second + 8 * stride);
    };
    if (widens) {
      if (channel >= side.channels) return;
      const Index first = token + byte_of_codes(side, channel);
      for_each_key(0, first, first + 4 * stride,
                   [&](Chunk& target, Index source) { fetch_codes(side, source, target); });
      return;
    }
    const int step = side.swizzled ? kSlabBytes : kLineBytes;
    const int twist = side.swizzled ? kLineChunks - 1 : 0;
    const int line =
        static_cast<int>(static_cast<unsigned>(piece.first_channel) / kPieceChannels) * 2 * step;
    const Index first = token + (line + (chunk ^ (key & twist)) * kChunkBytes);
    const Index second = token + 4 * stride + (line + (chunk ^ ((key + 4) & twist)) * kChunkBytes);
    SINKWELL_UNROLL
    for (int slab = 0; slab < 2; ++slab) {
      if (const int own = channel + slab * kPieceChannels / 2; own < side.channels) {
        const Index later = slab == 0 ? 0 : step;
        for_each_key(slab, first + later, second + later, [](Chunk& target, Index source) {
          copy_async<16>(&target, at_address<const void>(source));
        });
      } else if (is_used(side, own)) {
        for_each_key(slab, 0, 0, [](Chunk& target, Index /*source*/) { target = {}; });
      }
    }
  }

  /// Each of the first lanes finds one of the warp's keys, and fetches its scales. 0 if no row sees
  /// it.
  [[nodiscard]] SINKWELL_DEVICE Index find_key(const Piece& piece) const {
    if (lane_index() >= keys_) return 0;
    const RowBlock& block = common_.block;
    const Pass pass = piece.pass;
    const int own = first_key() + lane_index();
    if (!walk_.wanted_in(problem_, block, pass).holds(pass.first_key + own)) {
      if (piece.scales == nullptr) return 0;
      piece.scales->keys[own] = piece.scales->values[own] = 0;
      for (auto& words : piece.scales->outliers) words[own] = 0;
      return 0;
    }
    const Place place = walk_.place_of(problem_, block, pass.first_key + own, pass.token);
    if (piece.scales != nullptr) {
      fetch_scales(place.page + block.kv_head * problem_.keys.head_stride, place.offset,
                   *piece.scales);
    }
    return token_in(piece.side(problem_), place, block.kv_head);
  }

  /// `head` is where the page's KV head starts, and `slot` is that of the lane's key.
  SINKWELL_DEVICE void fetch_scales(Index head, Index slot, TileScales& scales) const {
    const auto fetch_one = [&](const Side& side, float& target) {
      if (side.is_scaled())
        copy_async<4>(&target,
                      at_address<const float>(head + side.base + side.scales_offset) + slot);
    };
    fetch_one(problem_.keys, scales.keys[first_key() + lane_index()]);
    fetch_one(problem_.values, scales.values[first_key() + lane_index()]);
    const auto* words = at_address<const std::uint32_t>(head + problem_.keys.scales_offset) + slot;
    SINKWELL_NO_UNROLL
    for (int i = 0; i < problem_.outliers.words; ++i) {
      copy_async<4>(&scales.outliers[i][first_key() + lane_index()], words += kTileKeys);
    }
  }

  static SINKWELL_DEVICE int byte_of_codes(const Side& side, int channel) {
    return channel >> (side.dtype == DType::q4_0 ? 1 : 0);
  }

  /// Sixteen of them.
  static SINKWELL_DEVICE void fetch_codes(const Side& side, Index source, Chunk& target) {
    if (side.dtype == DType::q4_0) {
      copy_async<8>(&target, at_address<const void>(source));
    } else {
      copy_async<16>(&target, at_address<const void>(source));
    }
  }

  static SINKWELL_DEVICE void fetch_chunk(const Side& side, Index token, int channel,
                                          Chunk& target) {
    if (!is_used(side, channel)) return;
    if (token == 0 || channel >= side.channels) {
      target = {};
    } else if (has_codes(side)) {
      fetch_codes(side, token + byte_of_codes(side, channel & -kDepth), target);
    } else if (has_operands(side)) {
      copy_async<16>(&target, at_address<const void>(byte_of(side, token, channel * Bytes)));
    } else {
      SINKWELL_NO_UNROLL
      for (int i = 0; i < kChunkChannels; ++i) {
        store_as(side.operand, &target, i,
                 channel + i < side.channels ? load_channel(side, token, channel + i) : 0);
      }
    }
  }

  /// Two keys at a time, so that the second's codes are on their way while the first's are widened.
  SINKWELL_DEVICE void widen(const Side& side, Stage& stage) const {
    const int key = own_key();
    const int chunk = own_chunk(side, 0);
    Chunk* const targets[4] = {&stage.at(key, chunk), &stage.at(key, chunk ^ 1),
                               &stage.at(key + 4, chunk), &stage.at(key + 4, chunk ^ 1)};
    const bool is_int4 = side.dtype == DType::q4_0;
    with_widening(side, [&](const auto& wide) {
      SINKWELL_NO_UNROLL
      for (int offset = 0; offset < keys_ * kLineChunks; offset += kEightKeys) {
        const Chunk both[2] = {targets[0][offset], targets[2][offset]};
        SINKWELL_UNROLL
        for (int i = 0; i < 4; ++i) {
          const std::uint32_t (&words)[4] = both[i / 2].words;
          const bool is_first = (chunk & 1) == i % 2;
          targets[i][offset] = wide(is_first ? words[0] : (is_int4 ? words[1] : words[2]),
                                    is_first ? words[1] : words[3]);
        }
      }
    });
  }

  SINKWELL_DEVICE void clean(const Side& side, Chunk& target) const {
    Chunk chunk = target;
    std::uint32_t found = 0;
    SINKWELL_UNROLL
    for (std::uint32_t& word : chunk.words) {
      const std::uint32_t bad = not_finite(side.operand, word);
      found |= bad;
      word &= ~bad;
    }
    if (found == 0) return;
    target = chunk;
    common_.tainted = true;
  }

  const Problem& problem_;
  BlockNotes& common_;
  const Walk& walk_;
  const Runs& runs_;
  /// Of a tile, for each warp.
  int keys_;
};

}  // namespace sinkwell::gpu
