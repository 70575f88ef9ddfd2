#include "lists.h"

namespace sinkwell::test {
namespace {

class RandomSelection : public RandomLists {
 protected:
  /// Each token lists blocks of the text up to its own, some twice, and some padding.
  void give_selection() {
    options.select_heads = dice.pick({1, layer.kv_heads});
    options.select_block = dice.pick({1, 3, 16, 64, 100});
    const Index count = dice.pick({0, 1, 9, 1500 / options.select_block});
    for (Index position = first; position < length; ++position) {
      tokens[position].select.resize(options.select_heads * count);
      for (Index& id : tokens[position].select) {
        id = dice.between(-1, position / options.select_block);
      }
    }
  }
};

TEST_P(RandomSelection, SelectedKeysGiveTheReferenceAndTheSameBitsInAnyOrderAndWay) {
  give_selection();
  const Results results = at_once();
  expect_like_reference(results);
  for (Index position = first; position < length; ++position) {
    std::vector<Index>& ids = tokens[position].select;
    const auto count = std::ssize(ids) / options.select_heads;
    for (Index head = 0; head < options.select_heads; ++head) {
      std::ranges::reverse(std::span(ids).subspan(head * count, count));
    }
  }
  EXPECT_TRUE(same_bits(results, in_every_way()));
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomSelection, seeds(30));

}  // namespace
}  // namespace sinkwell::test
