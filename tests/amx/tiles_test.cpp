// What only the model of the tile unit can show.
#include <algorithm>
#include <bit>
#include <cmath>

#include "driver.h"
#include "tile_model.h"

namespace sinkwell::test {
namespace {

using Shapes = std::array<std::uint8_t, 64>;

Shapes all_tiles_with(std::uint8_t rows) {
  Shapes shapes{1};
  for (std::size_t i = 0; i < 8; ++i) {
    shapes[16 + 2 * i] = 64;
    shapes[48 + i] = rows;
  }
  return shapes;
}

float widen(std::uint16_t x) { return std::bit_cast<float>(std::uint32_t{x} << 16U); }

/// One element of tdpbf16ps, in the form that was compared with a Xeon's on 512,000 sums.
float one_sum(const std::array<std::uint16_t, 32>& a, const std::array<std::uint16_t, 32>& b,
              float c) {
  const auto flush = [](float x) { return std::abs(x) < 0x1p-126F ? std::copysign(0.0F, x) : x; };
  std::array<float, 2> sums{};
  for (std::size_t k = 0; k < 32; ++k) {
    sums[k % 2] = flush(std::fma(flush(widen(a[k])), flush(widen(b[k])), sums[k % 2]));
  }
  return flush(flush(c) + flush(sums[0] + sums[1]));
}

TEST(TileModel, AddsAsTheHardwareDoesDenormalsIncluded) {
  std::mt19937 random(3);
  tile_model::configure(all_tiles_with(16).data());
  for (int round = 0; round < 40; ++round) {
    const int least = round % 2 == 0 ? -58 : 0;
    const auto draw = [&](int exponent) {
      return std::ldexp(std::normal_distribution<float>()(random),
                        exponent - static_cast<int>(random() % 12));
    };
    std::array<std::array<std::uint16_t, 32>, 16> left{};
    auto right = left;
    auto pairs = left;
    std::array<std::array<float, 16>, 16> before{};
    auto after = before;
    for (std::size_t i = 0; i < 512; ++i) {
      const std::size_t row = i / 32;
      const std::size_t k = i % 32;
      left[row][k] = std::bit_cast<std::uint32_t>(draw(least)) >> 16U;
      pairs[k / 2][2 * row + k % 2] = right[row][k] =
          std::bit_cast<std::uint32_t>(draw(least)) >> 16U;
      before[row][k / 2] = draw(2 * least);
    }
    tile_model::load(0, &before, 64);
    tile_model::load(1, &left, 64);
    tile_model::load(2, &pairs, 64);
    tile_model::add_bf16_products(0, 1, 2);
    tile_model::store(0, &after, 64);
    for (std::size_t i = 0; i < 256; ++i) {
      ASSERT_EQ(std::bit_cast<std::uint32_t>(after[i / 16][i % 16]),
                std::bit_cast<std::uint32_t>(
                    one_sum(left[i / 16], right[i % 16], before[i / 16][i % 16])));
    }
  }
  tile_model::release();
}

TEST(TileModelDeathTest, FaultsWhereTheHardwareWould) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(tile_model::zero(0), "there is no configuration");
  EXPECT_DEATH(tile_model::configure(all_tiles_with(17).data()), "too large");
  EXPECT_DEATH(
      (tile_model::configure(all_tiles_with(8).data()), tile_model::add_bf16_products(0, 1, 2)),
      "do not fit");
}

TEST(Tiles, AHostsConfigurationIsNotAssumedAndOursIsReleased) {
  std::mt19937 random(1);
  const Layer layer{.kv_heads = 2, .head_dim = 64};
  const Tokens tokens = random_tokens(layer, 2, 128, random);
  set_threads(1);
  const Results expected = run(layer, tokens);
  tile_model::configure(all_tiles_with(3).data());
  EXPECT_TRUE(same_bits(run(layer, tokens), expected));
  set_threads(3);
  run(layer, tokens);
  set_threads(std::nullopt);
  EXPECT_EQ(tile_model::counts().threads_configured, 0);
}

/// For one KV head of size 128, in the plainest loop that was timed on the hardware: 32 rows go
/// through 256 keys at a time, up to the last 32 keys of which they see any.
tile_model::Counts plain_counts(Index queries, Index group, Index keys) {
  tile_model::Counts counts;
  for (Index row = 32; row <= queries * group; row += 32) {
    const Index seen = keys - queries + row / group;
    const Index steps = 8 * ceil_div(seen, 32);
    const Index sums = 16 * ceil_div(seen, 256);
    counts.loads += 4 * steps + sums;
    counts.products += 4 * steps;
    counts.stores += steps / 2 + sums;
  }
  return counts;
}

// The benchmark's prefill, for two of its KV heads.
TEST(Tiles, PrefillTakesAtMostATenthMoreThanThePlainLoop) {
  std::mt19937 random(2);
  const Layer layer{.kv_heads = 2, .head_dim = 128};
  Cache cache({layer});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, random_tokens(layer, 2, 3584, random));
  set_threads(2);
  const tile_model::Counts before = tile_model::counts();
  feed(cache, sequence, random_tokens(layer, 8, 512, random));
  const tile_model::Counts after = tile_model::counts();
  set_threads(std::nullopt);

  const tile_model::Counts plain = plain_counts(512, 4, 4096);
  for (const auto& [name, own] : {std::pair{"loads", &tile_model::Counts::loads},
                                  {"stores", &tile_model::Counts::stores},
                                  {"products", &tile_model::Counts::products}}) {
    const double ratio =
        static_cast<double>(after.*own - before.*own) / static_cast<double>(2 * plain.*own);
    std::cout << "tile " << name << ": " << ratio << " of the plain loop's\n";
    EXPECT_LE(ratio, 1.1) << name;
    EXPECT_GE(ratio, 0.9) << name;
  }
}

TEST(Tiles, AFewRowsOfBf16OrIntegersLeaveThemAlone) {
  std::mt19937 random(3);
  for (const Storage storage : {Storage::bf16, Storage::fp8, Storage::int8, Storage::int4}) {
    const Layer layer{.kv_heads = 1, .head_dim = 64, .storage = storage};
    const Index before = tile_model::counts().products;
    run(layer, random_tokens(layer, 4, 70, random), 1);
    EXPECT_EQ(tile_model::counts().products, before);
    run(layer, random_tokens(layer, 8, 70, random), 1);
    EXPECT_GT(tile_model::counts().products, before);
  }
}

}  // namespace
}  // namespace sinkwell::test
