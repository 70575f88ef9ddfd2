#include "tile_model.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <span>

#include <immintrin.h>

namespace sinkwell::test::tile_model {
namespace {

constexpr int kTiles = 8;
constexpr int kRows = 16;
constexpr int kWords = 16;

struct Tile {
  int rows = 0;
  int words = 0;
  alignas(32) std::array<std::array<std::uint32_t, kWords>, kRows> data{};
};

struct Unit {
  bool is_configured = false;
  std::array<Tile, kTiles> tiles;
  Counts counts;
};

thread_local Unit unit;
std::mutex totals_lock;
Counts totals;

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "the tile unit would fault: %s\n", what);
  std::abort();
}

Tile& usable(int tile) {
  require(unit.is_configured, "there is no configuration");
  require(tile >= 0 && tile < kTiles && unit.tiles[tile].rows > 0, "a tile has no shape");
  return unit.tiles[tile];
}

void check_product(int sums, int left, int right) {
  require(sums != left && sums != right && left != right, "a product names a tile twice");
  require(usable(sums).rows == usable(left).rows && usable(sums).words == usable(right).words &&
              usable(left).words == usable(right).rows,
          "the shapes of a product do not fit");
  ++unit.counts.products;
}

using Floats = float __attribute__((vector_size(32)));
using Words = std::uint32_t __attribute__((vector_size(32)));

/// A denormal counts as a zero of its sign.
[[gnu::target("avx2,fma")]] Floats flushed(Words bits) {
  return reinterpret_cast<Floats>((bits & 0x7f800000U) == 0 ? bits & 0x80000000U : bits);
}

[[gnu::target("avx2,fma")]] Floats flushed(Floats x) { return flushed(reinterpret_cast<Words>(x)); }

/// Eight columns.
template <class Vector>
Vector& half_of(Tile& tile, int row, int half) {
  return reinterpret_cast<Vector*>(tile.data[row].data())[half];
}

}  // namespace

void configure(const void* shapes) {
  const std::span bytes(static_cast<const std::uint8_t*>(shapes), 64);
  const auto are_zero = [&](int first, int count) {
    return std::ranges::count(bytes.subspan(first, count), 0) == count;
  };
  require(bytes[0] == 1, "the palette is not 1");
  require(are_zero(1, 15) && are_zero(32, 16) && are_zero(56, 8), "a reserved byte is set");
  for (int i = 0; i < kTiles; ++i) {
    const int row_bytes = bytes[16 + 2 * i] | bytes[17 + 2 * i] << 8;
    const int rows = bytes[48 + i];
    require(row_bytes <= 4 * kWords && row_bytes % 4 == 0 && rows <= kRows, "a tile is too large");
    require((rows == 0) == (row_bytes == 0), "a tile has only one of its two sizes");
    unit.tiles[i] = {rows, row_bytes / 4};
  }
  if (unit.is_configured) return;
  unit.is_configured = true;
  const std::scoped_lock lock(totals_lock);
  ++totals.threads_configured;
}

void release() {
  const std::scoped_lock lock(totals_lock);
  totals.loads += unit.counts.loads;
  totals.stores += unit.counts.stores;
  totals.products += unit.counts.products;
  totals.threads_configured -= unit.is_configured ? 1 : 0;
  unit.counts = {};
  unit.is_configured = false;
}

void zero(int tile) { usable(tile).data = {}; }

void load(int tile, const void* first, Index stride) {
  Tile& own = usable(tile);
  for (int row = 0; row < own.rows; ++row) {
    std::memcpy(own.data[row].data(), static_cast<const char*>(first) + row * stride,
                own.words * sizeof(std::uint32_t));
  }
  ++unit.counts.loads;
}

void store(int tile, void* first, Index stride) {
  const Tile& own = usable(tile);
  for (int row = 0; row < own.rows; ++row) {
    std::memcpy(static_cast<char*>(first) + row * stride, own.data[row].data(),
                own.words * sizeof(std::uint32_t));
  }
  ++unit.counts.stores;
}

// The even and the odd products each form a chain of FMAs from zero, and are then added to the sum.
[[gnu::target("avx2,fma")]] void add_bf16_products(int sums, int left, int right) {
  check_product(sums, left, right);
  const int depth = unit.tiles[left].words - (fault() == "bf16" ? 1 : 0);
  // For each pair of rows: even and odd, by half.
  std::array<std::array<Floats, 4>, kRows> columns;
  for (int pair = 0; pair < depth; ++pair) {
    for (int half = 0; half < 2; ++half) {
      const Words both = half_of<Words>(unit.tiles[right], pair, half);
      columns[pair][half] = flushed(both << 16U);
      columns[pair][2 + half] = flushed(both & 0xffff0000U);
    }
  }
  for (int row = 0; row < unit.tiles[sums].rows; ++row) {
    std::array<Floats, 4> chains{};
    for (int pair = 0; pair < depth; ++pair) {
      const Words both = Words{} + unit.tiles[left].data[row][pair];
      const std::array factors{flushed(both << 16U), flushed(both & 0xffff0000U)};
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        chains[i] = flushed(Floats{_mm256_fmadd_ps(factors[i / 2], columns[pair][i], chains[i])});
      }
    }
    for (int half = 0; half < 2; ++half) {
      auto& sum = half_of<Words>(unit.tiles[sums], row, half);
      const Floats before = flushed(sum);
      sum = reinterpret_cast<Words>(
          flushed(fault() == "order" ? before + chains[half] + chains[2 + half]
                                     : before + flushed(chains[half] + chains[2 + half])));
    }
  }
}

[[gnu::target("avx2,fma")]] void add_byte_products(int sums, int left, int right) {
  check_product(sums, left, right);
  const int depth = unit.tiles[left].words - (fault() == "bytes" ? 1 : 0);
  for (int row = 0; row < unit.tiles[sums].rows; ++row) {
    std::array<Words, 2> totals_by_half{};
    for (int quad = 0; quad < depth; ++quad) {
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) {
        const int shift = i / 2 * 8;
        const auto factor = static_cast<std::int8_t>(unit.tiles[left].data[row][quad] >> shift);
        const Words codes = half_of<Words>(unit.tiles[right], quad, i % 2) >> shift & 0xffU;
        totals_by_half[i % 2] += codes * static_cast<std::uint32_t>(factor);
      }
    }
    for (int half = 0; half < 2; ++half)
      half_of<Words>(unit.tiles[sums], row, half) += totals_by_half[half];
  }
}

Counts counts() {
  const std::scoped_lock lock(totals_lock);
  return totals;
}

std::string_view fault() {
  static const char* const kFault = std::getenv("SINKWELL_TILE_FAULT");
  return kFault == nullptr ? "" : kFault;
}

}  // namespace sinkwell::test::tile_model
