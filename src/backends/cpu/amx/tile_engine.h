#pragma once

#include "backends/cpu/generic/engine.h"

// The engine of the tile unit. Its eight tiles hold a block of 32 rows by two strips: 0 to 3 are
// the sums, 4 and 5 the left rows, and 6 and 7 the strips. A panel's lines are what a tile takes as
// its rows, so pages are multiplied where they lie.
namespace sinkwell::cpu::amx {

constexpr Index kTileRows = 16;
constexpr Index kTileBlockRows = 2 * kTileRows;

/// Lives while a thread may use the tiles. PyTorch and ggml use them on the same threads, so no
/// configuration is assumed before, and none is left after.
class TileLease {
 public:
  TileLease() = default;
  TileLease(const TileLease&) = delete;
  TileLease& operator=(const TileLease&) = delete;
  TileLease(TileLease&&) = delete;
  TileLease& operator=(TileLease&&) = delete;
  ~TileLease() {
    if (std::exchange(rows_configured, 0) != 0) tile_unit::release();
  }

  /// The tiles get exactly so many rows, since those after them belong to others.
  static SINKWELL_INLINE void shape_for(Index rows) {
    if (std::exchange(rows_configured, rows) == rows) return;
    const auto upper = static_cast<std::uint8_t>(std::min(rows, kTileRows));
    const auto lower = static_cast<std::uint8_t>(rows - upper);
    Shapes shapes{.rows = {upper, upper, lower, lower, upper, lower, kTileRows, kTileRows}};
    for (std::size_t i = 0; i < 8; ++i) shapes.row_bytes[i] = shapes.rows[i] == 0 ? 0 : kCacheLine;
    tile_unit::configure(&shapes);
  }

 private:
  struct alignas(kCacheLine) Shapes {
    std::uint8_t palette = 1;
    std::array<std::uint8_t, 15> reserved{};
    std::array<std::uint16_t, 16> row_bytes{};
    std::array<std::uint8_t, 16> rows{};
  };

  static inline thread_local Index rows_configured = 0;
};

/// Whether each element is the sum of two bf16. The second parts of a left row are in the second
/// half of it, and those of a panel are a panel of their own, right after it.
template <class Arithmetic>
constexpr bool kInTwoParts = false;

/// Up to 16 rows, or with `Tall` up to 32, by one strip, or with `Wide` by two.
template <class Arithmetic, bool Tall, bool Wide>
class TileBlock {
 public:
  SINKWELL_INLINE TileBlock(const Product& product, Range rows, Index strip)
      : product_(product),
        rows_(rows.size()),
        strip_(strip),
        left_(product.left + rows.begin * product.left_stride),
        sums_(product.sums + rows.begin * product.sums_stride + strip * kStrip) {}

  /// After each step, so many rows of `meanwhile` are folded while the tile unit is busy.
  SINKWELL_INLINE void multiply(Index rows_per_step, Lookahead& lookahead) {
    if constexpr (!kInIntegers) {
      product_.accumulate ? move_sums<Load>(sums_, product_.sums_stride) : clear_sums();
    }
    for (const Operand& right : product_.right) {
      if constexpr (kInIntegers) clear_sums();
      for (Index first = product_.depth.begin & -kDepth; first < product_.depth.end;
           first += kDepth) {
        lookahead.share(kTurns).take_turns(kTurns);
        step(right, first);
        if (rows_per_step > 0) product_.meanwhile->advance(rows_per_step, lookahead);
      }
      if constexpr (kInIntegers) finish_integers();
      left_ += product_.left_page_stride;
    }
    if constexpr (!kInIntegers) move_sums<Store>(sums_, product_.sums_stride);
  }

  static constexpr bool kInIntegers = !std::is_same_v<typename Arithmetic::Lanes, Floats>;
  static constexpr Index kGroup = kInIntegers ? 4 : 2;
  /// The panel rows of one step. Steps are cut by position, since each is summed by itself.
  static constexpr Index kDepth = kTileRows * kGroup;

 private:
  static constexpr Index kStrips = Wide ? 2 : 1;
  static constexpr Index kTurns = kStrips * kTileRows * kCacheLine / kRunBytes;
  static constexpr Index kFloat = sizeof(float);

  struct Load {
    template <int Tile>
    static SINKWELL_INLINE void move(float* first, Index stride) {
      tile_unit::load<Tile>(first, stride);
    }
  };

  struct Store {
    template <int Tile>
    static SINKWELL_INLINE void move(float* first, Index stride) {
      tile_unit::store<Tile>(first, stride);
    }
  };

  template <class Way>
  static SINKWELL_INLINE void move_sums(float* first, Index stride) {
    Way::template move<0>(first, stride * kFloat);
    if constexpr (Wide) Way::template move<1>(first + kStrip, stride * kFloat);
    if constexpr (Tall) Way::template move<2>(first + kTileRows * stride, stride * kFloat);
    if constexpr (Tall && Wide)
      Way::template move<3>(first + kTileRows * stride + kStrip, stride * kFloat);
  }

  static SINKWELL_INLINE void clear_sums() {
    tile_unit::zero<0>();
    if constexpr (Wide) tile_unit::zero<1>();
    if constexpr (Tall) tile_unit::zero<2>();
    if constexpr (Tall && Wide) tile_unit::zero<3>();
  }

  template <int Sums, int Left, int Right>
  static SINKWELL_INLINE void add_products() {
    if constexpr (kInIntegers) {
      tile_unit::add_byte_products<Sums, Left, Right>();
    } else {
      tile_unit::add_bf16_products<Sums, Left, Right>();
    }
  }

  /// The product of the two second parts is left out: it is at most 2^-15 of the whole.
  SINKWELL_INLINE void step(const Operand& right, Index first) {
    const float* left = left_ + first / kGroup;
    if constexpr (kInTwoParts<Arithmetic>) {
      add_term<true, true>(left, {right.panel, right.first + right.panel->bytes()}, first);
      add_term<false, true>(left, right, first);
      add_term<true, false>(left + product_.left_floats / 2, right, first);
    } else {
      add_term<true, true>(left, right, first);
    }
  }

  /// A side that is not new is still in its tiles. Each load comes just before its first use.
  template <bool NewLeft, bool NewRight>
  SINKWELL_INLINE void add_term(const float* left, const Operand& right, Index first) {
    const Index stride = product_.left_stride;
    if constexpr (NewLeft) tile_unit::load<4>(left, stride * kFloat);
    if constexpr (NewRight) load_strip<6>(right, first, strip_);
    add_products<0, 4, 6>();
    if constexpr (Wide && NewRight) load_strip<7>(right, first, strip_ + 1);
    if constexpr (Wide) add_products<1, 4, 7>();
    if constexpr (Tall && NewLeft) tile_unit::load<5>(left + kTileRows * stride, stride * kFloat);
    if constexpr (Tall) add_products<2, 5, 6>();
    if constexpr (Tall && Wide) add_products<3, 5, 7>();
  }

  template <int Tile>
  SINKWELL_INLINE void load_strip(const Operand& right, Index first, Index strip) const {
    if (first >= product_.depth.begin && first + kDepth <= product_.depth.end) [[likely]] {
      tile_unit::stream<Tile>(right.line(first / kGroup, strip), right.panel->group_bytes(strip));
      return;
    }
    alignas(kCacheLine) std::array<std::byte, kTileRows * kCacheLine> edge;
    copy_within(product_.depth.shifted(-first), right.line(first / kGroup, strip),
                right.panel->group_bytes(strip), edge.data());
    tile_unit::load<Tile>(edge.data(), kCacheLine);
  }

  /// A tile's lines with zeros outside `depth`, where there may be a NaN, or no memory at all.
  [[gnu::noinline]] static void copy_within(Range depth, const std::byte* from, Index stride,
                                            std::byte* to) {
    constexpr unsigned kBits = 32 / kGroup;
    for (Index group = 0; group < kTileRows; ++group) {
      const Range rows = intersect(depth.shifted(-group * kGroup), {0, kGroup});
      SINKWELL_UNROLL
      for (Index at = 0; at < kCacheLine; at += sizeof(Words)) {
        Words words{};
        if (!rows.empty()) {
          const std::uint32_t keep = ~0U >> (32 - rows.size() * kBits) << (rows.begin * kBits);
          words = load<Words>(from + group * stride + at) & keep;
        }
        store(to + group * kCacheLine + at, words);
      }
    }
  }

  SINKWELL_INLINE void finish_integers() const {
    constexpr Index kStride = kStrips * kStrip;
    alignas(kCacheLine) std::array<float, kTileBlockRows * kStride> exact;
    move_sums<Store>(exact.data(), kStride);
    const float* scales = product_.column_scales;
    if (scales != nullptr) scales += strip_ * kStrip;
    for (Index row = 0; row < rows_; ++row) {
      const float* end = left_ + row * product_.left_stride + product_.left_floats;
      const Words first = Arithmetic::first_sum(end, product_.accumulate);
      std::array<Words, kStride / kLanes> own;
      SINKWELL_UNROLL
      for (Index i = 0; i < kStride / kLanes; ++i) {
        own[i] = first + load<Words>(&exact[row * kStride + i * kLanes]);
      }
      Arithmetic::put_sums(own, end, product_.accumulate, scales,
                           sums_ + row * product_.sums_stride);
    }
  }

  const Product& product_;
  Index rows_;
  Index strip_;
  const float* left_;
  float* sums_;
};

template <class Arithmetic>
class TileEngine {
 public:
  static void multiply(const Product& product, Lookahead& lookahead) {
    for (Range rows; rows.end < product.rows;) {
      rows = {rows.end, std::min(rows.end + kTileBlockRows, product.rows)};
      TileLease::shape_for(rows.size());
      rows.size() > kTileRows ? multiply_rows<true>(product, rows, lookahead)
                              : multiply_rows<false>(product, rows, lookahead);
    }
  }

  static constexpr Engine kEngine{
      .multiply = &multiply, .rows = kTileBlockRows, .span_rows = kTileBlockRows};

 private:
  template <bool Tall>
  [[gnu::noinline]] static void multiply_rows(const Product& __restrict product, Range rows,
                                              Lookahead& lookahead) {
    using Block = TileBlock<Arithmetic, Tall, true>;
    const Index steps =
        ceil_div(product.strips.size(), 2) * ceil_div(product.depth.end, Block::kDepth);
    const Index rows_per_step = product.meanwhile == nullptr ? 0 : ceil_div(rows.size(), steps);
    Index strip = product.strips.begin;
    for (; strip + 2 <= product.strips.end; strip += 2) {
      Block(product, rows, strip).multiply(rows_per_step, lookahead);
    }
    if (strip < product.strips.end) {
      TileBlock<Arithmetic, Tall, false>(product, rows, strip).multiply(rows_per_step, lookahead);
    }
  }
};

}  // namespace sinkwell::cpu::amx
