#include "lists.h"

namespace sinkwell::test {
namespace {

class RandomRecall : public RandomLists {
 protected:
  void give_recall(Index recall) {
    layer.chunk.reset();
    layer.window = dice.pick({1, 5, 40});
    layer.streaming = dice.one_in(2);
    layer.recall = recall;
  }
};

TEST_P(RandomRecall, RecallOfEverythingGivesTheReference) {
  give_recall(length);
  expect_like_reference(at_once());
}

TEST_P(RandomRecall, RecallChoosesAlikeInEveryWay) {
  give_recall(dice.pick({1, 16, 48, 1040}));
  EXPECT_TRUE(same_bits(at_once(), in_every_way()));
}

TEST_P(RandomRecall, RecallFindsTheBlockThatMatchesForEachHead) {
  layer = {.kv_heads = 2,
           .head_dim = dice.pick({8, 40, 128}),
           .window = 8,
           .sink_tokens = 3,
           .storage = layer.storage,
           .recall = 16};
  tokens = random_tokens(layer, 6, 400, dice.engine());
  const std::array blocks{dice.between(0, 20), dice.between(0, 20)};
  for (Index head = 0; head < 2; ++head) {
    std::fill_n(tokens.back().query.begin() + 3 * head * layer.head_dim, 3 * layer.head_dim, 2);
    for (Token& token : std::span(tokens).subspan(3 + 16 * blocks[head], 16)) {
      std::fill_n(token.key.begin() + head * layer.head_dim, layer.head_dim, 3);
      std::fill_n(token.value.begin() + head * layer.head_dim, layer.head_dim, 5 + head);
    }
  }
  first = 399;
  options = {};
  const std::vector<float> out = at_once()[0].out;
  for (Index i = 0; i < std::ssize(out); ++i) {
    EXPECT_NEAR(out[i], i < std::ssize(out) / 2 ? 5 : 6, 6 * tolerance(layer) + 1e-3);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomRecall, seeds(30));

}  // namespace
}  // namespace sinkwell::test
