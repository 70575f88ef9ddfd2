// A caller's block-quantised keys and values, against float64 over what the blocks stand for.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "caller_tensor.h"
#include "dice.h"
#include "driver.h"
#include "reference.h"

namespace sinkwell::test {
namespace {

/// Random blocks of q8_0 or q4_0, or else float16, as [tokens, heads, dim].
class Stored {
 public:
  Stored(DType dtype, std::array<Index, 3> shape, Dice& dice) : dtype_(dtype), shape_(shape) {
    for (Index i = 0; i < shape[0] * shape[1] * shape[2]; i += kBlockValues) add_block(dice);
  }

  [[nodiscard]] borrowed::ConstPages pages() const {
    const Index last = shape_[2] / (dtype_ == DType::f16 ? 1 : kBlockValues);
    return borrowed::ConstPages::dense(bytes_.data(), dtype_, {1, shape_[0], shape_[1], last});
  }

  [[nodiscard]] std::vector<float> token(Index index) const {
    const Index size = shape_[1] * shape_[2];
    return {values_.begin() + index * size, values_.begin() + (index + 1) * size};
  }

  /// Every scale or float of a token becomes a NaN.
  void spoil(Index index) {
    const Index size = std::ssize(bytes_) / shape_[0];
    std::memset(&bytes_[index * size], 0xff, size);
  }

 private:
  void add_half(float value) {
    const unsigned bits = encode(DType::f16, value);
    bytes_.insert(bytes_.end(),
                  {static_cast<std::uint8_t>(bits), static_cast<std::uint8_t>(bits >> 8U)});
  }

  void add_block(Dice& dice) {
    const Index half = dtype_ == DType::q4_0 ? 8 : 128;
    const float scale =
        static_cast<float>(dice.pick({-6, -3, 0, 1, 4, 5})) / static_cast<float>(4 * half);
    std::array<Index, kBlockValues> codes{};
    for (Index& code : codes) {
      code = dice.between(-half, half - 1);
      values_.push_back(scale * static_cast<float>(code));
      if (dtype_ == DType::f16) add_half(values_.back());
    }
    if (dtype_ == DType::f16) return;
    add_half(scale);
    for (Index i = 0; i < (half == 8 ? 16 : 32); ++i) {
      bytes_.push_back(static_cast<std::uint8_t>(half == 8 ? codes[i] + 8 + 16 * (codes[i + 16] + 8)
                                                           : codes[i]));
    }
  }

  DType dtype_;
  std::array<Index, 3> shape_;
  std::vector<std::uint8_t> bytes_;
  std::vector<float> values_;
};

constexpr std::array kTypes{DType::q8_0, DType::q4_0, DType::f16};

class RandomBlocks : public testing::TestWithParam<int> {
 protected:
  RandomBlocks() {
    for (Index position = 0; position < length_; ++position) {
      Token& token = history_.emplace_back();
      for (Index i = 0; i < heads_ * layer_.head_dim; ++i) token.query.push_back(dice_.real(-1, 1));
      token.key = keys_.token(position);
      token.value = values_.token(position);
    }
  }

  /// By position, of which only the last `queries_` are attended, in calls of `chunk`.
  Results attend(Index chunk, Index threads) {
    Results results(length_ - queries_);
    for (Index first = length_ - queries_; first < length_; first += chunk) {
      const Index count = std::min(chunk, length_ - first);
      std::vector<float> query;
      for (const Token& token : std::span(history_).subspan(first, count)) {
        query.insert(query.end(), token.query.begin(), token.query.end());
      }
      const Index size = heads_ * value_size(layer_);
      std::vector<float> out(count * size);
      const borrowed::Entry entry{.queries = count, .keys = length_, .query_offset = first};
      attend_borrowed_from_host(
          {.entries = {&entry, 1},
           .query = ConstTensor::dense(query.data(), DType::f32, {count, heads_, layer_.head_dim}),
           .key_pages = keys_.pages(),
           .value_pages = values_.pages(),
           .out = Tensor::dense(out.data(), DType::f32, {count, heads_, value_size(layer_)}),
           .window = layer_.window,
           .threads = {.count = threads}});
      for (auto row = out.begin(); row != out.end(); row += size)
        results.push_back({{row, row + size}, {}});
    }
    return results;
  }

  Dice dice_{GetParam()};
  Layer layer_{.kv_heads = dice_.between(1, 3),
               .head_dim = dice_.pick({32, 64, 96}),
               .value_dim = dice_.pick({32, 96, 128}),
               .window = dice_.pick({5, 100, 2000})};
  Index heads_ = layer_.kv_heads * dice_.pick({1, 3, 4});
  Index length_ = dice_.pick({20, 64, 150, 1100});
  Index queries_ = dice_.pick({1, 2, 20});
  Stored keys_{kTypes[GetParam() % 8 % 3], {length_, layer_.kv_heads, layer_.head_dim}, dice_};
  Stored values_{kTypes[GetParam() % 8 / 3], {length_, layer_.kv_heads, value_size(layer_)}, dice_};
  Tokens history_;
};

// The codes are used exactly. What is left is the rounding of queries and weights to 8 bits.
TEST_P(RandomBlocks, MatchFloat64) {
  EXPECT_LT(relative_error(layer_, {}, history_, attend(queries_, 2), length_ - queries_), 1.5e-2);
}

TEST_P(RandomBlocks, GiveTheSameBitsInAnyChunksAndThreads) {
  EXPECT_TRUE(same_bits(attend(queries_, 1), attend(dice_.pick({1, 3}), dice_.between(2, 5))));
}

TEST_P(RandomBlocks, ANanScaleReachesOnlyTheRowsThatSeeIt) {
  Results clean = attend(queries_, 2);
  (dice_.one_in(2) ? keys_ : values_).spoil(length_ - 1);
  Results spoilt = attend(queries_, 2);
  EXPECT_TRUE(std::ranges::all_of(spoilt.back().out, [](float x) { return std::isnan(x); }));
  clean.pop_back();
  spoilt.pop_back();
  EXPECT_TRUE(same_bits(clean, spoilt));
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomBlocks, seeds(40));

TEST(Blocks, AreOnlyReadAndOnlyWithoutGaps) {
  std::array<std::byte, 1024> memory{};
  std::array<float, 64> query{};
  const auto row = Tensor::dense(query.data(), DType::f32, {1, 1, 64});
  auto pages = borrowed::Pages::dense(memory.data(), DType::q8_0, {1, 2, 1, 2});
  const auto attend = [&] {
    borrowed::attention({.query = row, .key_pages = pages, .value_pages = pages, .out = row});
  };
  attend();
  EXPECT_TRUE(refuses<ArgumentError>("must be f32, f16, bf16 or fp8",
                                     [&] { borrowed::store({pages, pages}); }));
  pages.strides = {8, 4, 4, 2};
  EXPECT_TRUE(refuses<ArgumentError>("the last stride must be 1", attend));
  pages = borrowed::Pages::dense(memory.data(), DType::q4_0, {1, 1, 1, 33});
  EXPECT_TRUE(refuses<ArgumentError>("head sizes from 1 to 1024", attend));
}

}  // namespace
}  // namespace sinkwell::test
