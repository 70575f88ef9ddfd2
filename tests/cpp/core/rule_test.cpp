#include <array>
#include <string>

#include "driver.h"

namespace sinkwell::test {
namespace {

/// Which of the 10 keys from `first` on the query sees.
std::string seen(Layer layer, Index query, Index first = 0) {
  layer.kv_heads = layer.head_dim = 1;
  std::array<Index, 10> keys{};
  for (Index& key : keys) key = first++;
  std::array<bool, 10> visible{};
  mask(layer, std::array{query}, keys, visible);
  std::string picture;
  for (const bool is_visible : visible) picture += is_visible ? '#' : '.';
  return picture;
}

TEST(Rule, EachKindOfLayerSeesWhatItShould) {
  EXPECT_EQ(seen({}, 7), "########..");
  EXPECT_EQ(seen({.window = 3}, 7), ".....###..");
  EXPECT_EQ(seen({.window = 3, .sink_tokens = 2}, 7), "##...###..");
  EXPECT_EQ(seen({.window = 3, .sink_tokens = 4}, 1), "##........");
  EXPECT_EQ(seen({.chunk = 3}, 7), "......##..");
  EXPECT_EQ(seen({.sink_tokens = 1, .chunk = 3}, 6), "#.....#...");
}

TEST(Rule, HoldsAtTheLastPosition) {
  EXPECT_EQ(seen({}, kMaxLength - 1), "##########");
  EXPECT_EQ(seen({.window = 2}, kMaxLength - 1, kMaxLength - 10), "........##");
  EXPECT_TRUE(refuses<ArgumentError>("position", [] { return seen({}, kMaxLength); }));
}

TEST(Layer, ContradictionsAreRefusedByName) {
  const auto refused = [](std::string_view words, Layer layer) {
    layer.kv_heads = 1;
    layer.head_dim = layer.head_dim == 0 ? 8 : layer.head_dim;
    return refuses<ArgumentError>(words, [&] { validate(layer); });
  };
  const std::vector<double> two{1, 2};
  EXPECT_TRUE(refused("head_dim is 1025", {.head_dim = 1025}));
  EXPECT_TRUE(refused("value_dim is 0", {.value_dim = 0}));
  EXPECT_TRUE(refused("window is 0", {.window = 0}));
  EXPECT_TRUE(refused("sink_tokens is -1", {.sink_tokens = -1}));
  EXPECT_TRUE(refused("both window and chunk", {.window = 4, .chunk = 4}));
  EXPECT_TRUE(refused("need a window", {.streaming = true}));
  EXPECT_TRUE(refused("at most head_dim", {.value_dim = 9, .values_in_keys = true}));
  EXPECT_TRUE(refused("less the values", {.values_in_keys = true, .rope = Rope{}}));
  EXPECT_TRUE(
      refused("one storage", {.values_in_keys = true, .storage = {Storage::f16, Storage::f32}}));
  EXPECT_TRUE(refused("7 channels", {.head_dim = 7, .rope = Rope{}}));
  EXPECT_TRUE(refused("10 channels", {.rope = Rope{.dims = 10}}));
  EXPECT_TRUE(refused("theta is 0", {.rope = Rope{.theta = 0}}));
  EXPECT_TRUE(refused("magnitude is 0", {.rope = Rope{.magnitude = 0}}));
  EXPECT_TRUE(refused("2 frequencies", {.rope = Rope{.dims = 8, .frequencies = two}}));
  EXPECT_TRUE(refused("both theta", {.rope = Rope{.theta = 10, .frequencies = two}}));
}

}  // namespace
}  // namespace sinkwell::test
