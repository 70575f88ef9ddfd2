// Quantised keys whose largest channels are kept apart.
#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>

#include "dice.h"
#include "driver.h"
#include "reference.h"

namespace sinkwell::test {
namespace {

class Outliers : public testing::TestWithParam<Storage> {
 protected:
  [[nodiscard]] static double error_of(const Layer& layer, const Tokens& tokens) {
    return relative_error(layer, {}, tokens, run(layer, tokens), 40);
  }

  std::mt19937 random{11};
};

INSTANTIATE_TEST_SUITE_P(Keys, Outliers, testing::ValuesIn(kQuantisedStorages));

Tokens biased(Tokens tokens, std::array<Index, 3> channels, float size = 1) {
  for (Token& token : tokens) {
    token.key[channels[0]] += 310;
    token.key[channels[1]] -= 250;
    token.key[channels[2]] += 120;
    for (float& x : token.key) x *= size;
    for (float& x : token.query) x /= size;
  }
  return tokens;
}

TEST_P(Outliers, ABiasInThreeChannelsCostsUnderHalfAsMuchAgainBeforeOrAfterRope) {
  const std::array<std::pair<Index, std::optional<Rope>>, 4> kinds{
      {{128, {}},
       {128, Rope{}},
       {96, Rope{.dims = 64, .interleaved = true}},
       {80, Rope{.dims = 32}}}};
  for (const auto& [dim, rope] : kinds) {
    const Layer layer{.kv_heads = 1, .head_dim = dim, .storage = GetParam(), .rope = rope};
    const Tokens plain = random_tokens(layer, 2, 90, random);
    EXPECT_LT(error_of(layer, biased(plain, {0, 21, dim - 3})), 1.5 * error_of(layer, plain))
        << dim;
  }
}

TEST_P(Outliers, AreFoundAtAnyMagnitudeAndBesideValuesInKeys) {
  const Layer layer{.kv_heads = 1,
                    .head_dim = 80,
                    .value_dim = 64,
                    .values_in_keys = true,
                    .storage = GetParam(),
                    .rope = Rope{}};
  const Tokens plain = random_tokens(layer, 2, 70, random);
  const double usual = error_of(layer, plain);
  for (const float size : {1e-25F, 1.0F, 1e25F}) {
    EXPECT_LT(error_of(layer, biased(plain, {64, 73, 79}, size)), 1.5 * usual) << size;
  }
}

/// Each key has a large channel of its own, so it matters which key chooses the pairs.
Tokens restless_tokens(const Layer& layer, Index count, Dice& dice) {
  Tokens tokens = random_tokens(layer, 2 * layer.kv_heads, count, dice.engine());
  for (Token& token : tokens) token.key[dice.between(0, std::ssize(token.key) - 1)] *= 40;
  return tokens;
}

class RandomOutliers : public testing::TestWithParam<int> {};

TEST_P(RandomOutliers, HaveTheSameBitsInChunksAndTreesAndAfterALoad) {
  Dice dice(GetParam());
  Layer layer{.kv_heads = dice.between(1, 2),
              .head_dim = dice.pick({40, 64, 80}),
              .sink_tokens = dice.pick({0, 3}),
              .storage = kQuantisedStorages[GetParam() % 3],
              .rope = Rope{.dims = 32, .interleaved = dice.one_in(2)}};
  (dice.one_in(3) ? layer.chunk : layer.window) = dice.pick({1, 5, 24, 100});
  layer.streaming = layer.window && dice.one_in(2);
  const Tokens tokens = restless_tokens(layer, 110, dice);
  const Results expected = run(layer, tokens);

  Cache cache({layer}, {.device = tested_device()});
  Sequence sequence = cache.new_sequence();
  while (sequence.length() < std::ssize(tokens)) {
    const Index first = sequence.length();
    const Index count = std::min(dice.pick({1, 7, 20, 45}), std::ssize(tokens) - first);
    // Every other node is a rejected sibling, which comes first.
    std::vector<Index> parents;
    std::vector<Index> path;
    Tokens nodes;
    const bool is_tree = dice.one_in(2);
    for (Index i = 0; i < count; ++i) {
      parents.insert(parents.end(), is_tree ? 2 : 1, std::ssize(nodes) - 1);
      if (is_tree) nodes.push_back(restless_tokens(layer, 1, dice)[0]);
      path.push_back(std::ssize(nodes));
      nodes.push_back(tokens[first + i]);
    }
    Step step = is_tree ? cache.step({{sequence, Tree(parents)}}) : cache.step({{sequence, count}});
    const Results found = attend(step, 0, nodes);
    for (Index i = 0; i < count; ++i) {
      ASSERT_TRUE(same_bits({&found[path[i]], 1}, {&expected[first + i], 1})) << first + i;
    }
    step.accept(sequence, path);
    step.commit();
    if (dice.one_in(2)) sequence = cache.load(sequence.to_bytes());
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomOutliers, seeds(60));

}  // namespace
}  // namespace sinkwell::test
