#pragma once

#include "backends/gpu/device/codes.h"
#include "backends/sycl/device/local.h"

namespace sinkwell::gpu::xe {

/// One work-item's part in bringing queries, keys and values into local memory, as float32. Only
/// keys that some row sees are read, and the others are zeros. Every load of them from global
/// memory is here.
template <int Rows>
class Reader {
 public:
  SINKWELL_DEVICE Reader(const Problem& problem, Local<Rows>& local)
      : problem_(problem), local_(local) {}

  [[nodiscard]] SINKWELL_DEVICE std::uint64_t bytes_read() const { return bytes_; }

  /// A row that is only padding gets zeros.
  SINKWELL_DEVICE void read_queries() {
    const RowBlock& block = local_.block;
    const DType type = problem_.keys.operand;
    const int channels = problem_.query_channels();
    const auto size = static_cast<int>(value_bytes(type));
    for (int row = warp_index(); row < ((block.rows + 1) & -2); row += kItems / kWarp) {
      const Index query = block.query_of(problem_, row, local_.walk.origin);
      float* own = local_.queries() + row * query_floats(problem_);
      const int given = row < block.rows ? problem_.query_rows.chunks * kChunkBytes / size : 0;
      for (int i = lane_index(); i < channels; i += kWarp) {
        own[i] = i < given ? load_as(type, at_address<const void>(query), i) : 0;
        if (i < given) bytes_ += size;
      }
    }
  }

  /// Half the work-items each find a key, and the others a value.
  SINKWELL_DEVICE void find_tile(Pass pass) {
    const RowBlock& block = local_.block;
    const Walk& walk = local_.walk;
    const int which = own_row(0);
    const int key = pass.first_key + own_column();
    const Side& side = which == 0 ? problem_.keys : problem_.values;
    Index address = 0;
    float scale = 1;
    Place place;
    if (walk.wanted_in(problem_, block, pass).holds(key)) {
      place = walk.place_of(problem_, block, key, pass.token);
      address = token_in(side, place, block.kv_head);
      if (side.is_scaled())
        scale = load<float>(reinterpret_cast<Index>(scale_in(side, place, block.kv_head)));
    }
    local_.addresses[which][own_column()] = address;
    local_.scales[which][own_column()] = scale;
    for (int i = 0; which == 0 && i < problem_.outliers.words; ++i) {
      const auto word = reinterpret_cast<Index>(outlier_in(side, place, block.kv_head, i));
      const OutlierWord own{address == 0 ? 0 : load<std::uint32_t>(word)};
      local_.outliers[i][own_column()] = own;
      PairState& state = local_.pairs[problem_.outliers.pair_of(own.tag())];
      if (own.tag() != 0 && state == PairState::absent) state = PairState::wanted;
    }
  }

  SINKWELL_DEVICE void forget_pairs() const {
    for (int pair = thread_index(); pair < kMostTags; pair += kItems)
      local_.pairs[pair] = PairState::absent;
  }

  /// Of the queries' pairs, only those that some key has named are read, once for a segment.
  SINKWELL_DEVICE void read_wanted_pairs() {
    const RowBlock& block = local_.block;
    for (int pair = thread_index(); 2 * pair < problem_.query_pair_floats(); pair += kItems) {
      if (pair >= kMostTags || local_.pairs[pair] != PairState::wanted) continue;
      local_.pairs[pair] = PairState::present;
      for (int row = 0; row < block.rows; ++row) {
        const Index pairs =
            block.query_of(problem_, row, local_.walk.origin) + problem_.query_rows.pairs_offset();
        local_.pairs_of(problem_, row)[pair] =
            load<FloatPair>(pairs + pair * Index{sizeof(FloatPair)});
      }
    }
  }

  /// Eight neighbours take one key's channels, so a sub-group's loads fall in whole lines. If it
  /// `cleans`, what is not finite becomes zero, and it returns whether there was any.
  SINKWELL_DEVICE bool read_piece(bool of_values, int first_channel, bool cleans) {
    const Side& side = of_values ? problem_.values : problem_.keys;
    const int part = thread_index() % 8 * 8;
    bool tainted = false;
    for (int key = thread_index() / 8; key < kTileKeys; key += kItems / 8) {
      const Index token = local_.addresses[of_values ? 1 : 0][key];
      float eight[8] = {};
      if (token != 0 && first_channel + part < side.channels)
        read_eight(side, token, first_channel + part, eight);
      SINKWELL_UNROLL
      for (int i = 0; i < 8; ++i) {
        const bool is_bad = cleans && !is_finite(eight[i]);
        tainted = tainted || is_bad;
        local_.piece.keys[key][part + i] = is_bad ? 0 : eight[i];
      }
    }
    return tainted;
  }

 private:
  template <class Item>
  SINKWELL_DEVICE Item load(Index address) {
    bytes_ += sizeof(Item);
    return *at_address<const Item>(address);
  }

  SINKWELL_DEVICE void read_eight(const Side& side, Index token, int channel, float (&eight)[8]) {
    if (!side.in_chunks) {
      for (int i = 0; i < 8 && channel + i < side.channels; ++i) {
        eight[i] = load_channel(side, token, channel + i);
        bytes_ += value_bytes(side.dtype);
      }
    } else if (side.dtype == DType::f32) {
      SINKWELL_UNROLL
      for (int half = 0; half < 8; half += 4) {
        if (channel + half >= side.channels) break;
        const auto chunk = load<Chunk>(token + Index{4} * (channel + half));
        SINKWELL_UNROLL
        for (int i = 0; i < 4; ++i) eight[half + i] = float_of_bits(chunk.words[i]);
      }
    } else {
      const bool has_codes = value_bytes(side.dtype) == 1;
      const Chunk chunk = has_codes ? read_codes(side, token, channel)
                                    : load<Chunk>(byte_of(side, token, 2 * channel));
      const bool is_f16 = (has_codes ? side.operand : side.dtype) == DType::f16;
      SINKWELL_UNROLL
      for (int i = 0; i < 8; ++i) {
        const std::uint32_t bits = chunk.words[i / 2] >> i % 2 * 16U;
        eight[i] = is_f16 ? widen<DType::f16>(bits) : widen<DType::bf16>(bits);
      }
    }
  }

  SINKWELL_DEVICE Chunk read_codes(const Side& side, Index token, int channel) {
    const std::uint64_t codes = side.dtype == DType::q4_0 ? load<std::uint32_t>(token + channel / 2)
                                                          : load<std::uint64_t>(token + channel);
    Chunk chunk{};
    with_widening(side, [&](const auto& wide) {
      chunk = wide(static_cast<std::uint32_t>(codes), static_cast<std::uint32_t>(codes >> 32U));
    });
    return chunk;
  }

  const Problem& problem_;
  Local<Rows>& local_;
  std::uint64_t bytes_ = 0;
};

}  // namespace sinkwell::gpu::xe
