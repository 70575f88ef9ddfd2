// Storing without attending, and reading back.
#include <algorithm>
#include <cmath>
#include <iterator>

#include "dice.h"
#include "driver.h"
#include "reference.h"

namespace sinkwell::test {
namespace {

Sequence stored(Cache& cache, std::span<const Token> tokens) {
  Sequence sequence = cache.new_sequence();
  Step step = cache.step({{sequence, std::ssize(tokens)}});
  store(step, 0, tokens);
  step.commit();
  return sequence;
}

double relative_distance(const std::vector<float>& found, const std::vector<double>& expected) {
  if (found.size() != expected.size()) return HUGE_VAL;
  double difference = 0;
  double size = 1e-30;
  for (std::size_t i = 0; i < found.size(); ++i) {
    difference += std::pow(found[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(difference / size);
}

class RandomContents : public testing::TestWithParam<int> {};

TEST_P(RandomContents, AreStoredAsAttentionStoresThemAndReadBackDecoded) {
  Dice dice(GetParam());
  const Layer layer = random_layer(dice);
  const Index length = dice.pick({20, 64, 131, 200});
  const Tokens tokens = random_tokens(layer, layer.kv_heads, length, dice.engine());
  Layer sharing = layer;
  sharing.shares = 0;
  Cache cache({layer, sharing}, {.rewind = dice.pick({0, 70}), .device = tested_device()});
  const Sequence sequence = stored(cache, tokens);
  Sequence attended = cache.new_sequence();
  feed(cache, attended, tokens, 70);
  EXPECT_TRUE(sequence.to_bytes() == attended.to_bytes());

  std::vector<Index> positions;
  std::vector<double> keys;
  std::vector<double> values;
  for (Index j = 0; j < length; ++j) {
    const bool near = layer.chunk ? length / *layer.chunk == j / *layer.chunk
                                  : length - j < layer.window.value_or(kMaxLength);
    if (j >= layer.sink_tokens && !near) continue;
    positions.push_back(j);
    for (Index head = 0; head < layer.kv_heads; ++head) {
      std::ranges::copy(rotated(layer, tokens[j].key, head, j), std::back_inserter(keys));
      std::copy_n(layer.values_in_keys ? &tokens[j].key[head * layer.head_dim]
                                       : &tokens[j].value[head * value_size(layer)],
                  value_size(layer), std::back_inserter(values));
    }
  }
  const Index bytes = cache.bytes_in_use();
  for (const Index index : {0, 1}) {
    const StoredTokens read = sequence.read(index);
    EXPECT_EQ(read.positions, positions);
    EXPECT_LE(relative_distance(read.keys, keys), accuracy(layer.storage.key));
    EXPECT_LE(relative_distance(read.values, values), accuracy(layer.storage.value));
  }
  EXPECT_EQ(cache.bytes_in_use(), bytes);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomContents, seeds(40));

TEST(Contents, FloatsComeBackExactlyWithTheirDenormalsAndInfinities) {
  for (const Storage storage : kFloatStorages) {
    const Layer layer{.kv_heads = 1, .head_dim = 5, .storage = storage};
    const std::vector<float> row{-1.5F, 0x1p-24F, 0x1.fep15F, -HUGE_VALF, 0};
    Cache cache({layer}, {.device = tested_device()});
    const StoredTokens read = stored(cache, Tokens{{row, row, row}}).read(0);
    EXPECT_EQ(read.keys, row);
    EXPECT_EQ(read.values, row);
  }
}

TEST(Contents, AStoreTakesTheLayersTurn) {
  const Layer layer = fitted({.kv_heads = 1, .head_dim = 1, .storage = Storage::f32});
  Layer sharing = layer;
  sharing.shares = 0;
  Cache cache({layer, sharing, std::nullopt}, {.device = tested_device()});
  Sequence sequence = cache.new_sequence();
  EXPECT_TRUE(sequence.read(0).positions.empty());
  const Tokens tokens = probe_tokens(layer, 0, 4);
  Step step = cache.step({{sequence, 4}});
  EXPECT_TRUE(
      refuses<ArgumentError>("store: key", [&] { store(step, 0, probe_tokens(layer, 0, 3)); }));
  store(step, 0, tokens);
  EXPECT_TRUE(refuses<StateError>("store: layer 0", [&] { store(step, 0, tokens); }));
  EXPECT_TRUE(refuses<StateError>("already", [&] { return attend(step, 0, tokens); }));
  EXPECT_TRUE(refuses<ArgumentError>("Store them there", [&] { store(step, 1, tokens); }));
  EXPECT_TRUE(refuses<StateError>("read: the sequence is in", [&] { return sequence.read(0); }));
  EXPECT_NEAR(attend(step, 1, tokens)[3].out[0], 1.5, 1e-5);
  step.commit();
  EXPECT_TRUE(refuses<ArgumentError>("read: layer 2", [&] { return sequence.read(2); }));
  EXPECT_TRUE(refuses<ArgumentError>("read: layer", [&] { return sequence.read(3); }));
}

}  // namespace
}  // namespace sinkwell::test
