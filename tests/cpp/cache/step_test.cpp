#include "driver.h"

namespace sinkwell::test {
namespace {

class Steps : public testing::Test {
 protected:
  static Layer shape(std::optional<Index> shares = std::nullopt) {
    return {.kv_heads = 1, .head_dim = 4, .shares = shares};
  }

  Cache cache{{shape(), shape(0), shape()}, {.max_forward = 512}};
  Sequence a = cache.new_sequence();
  Sequence b = cache.new_sequence();
  Tokens two = probe_tokens(shape(), 0, 2);
};

TEST_F(Steps, PositionsContinueEachSequenceInTurn) {
  feed(cache, a, two, 2, {}, 3);
  EXPECT_EQ(cache.step({{b, 1}, {a, 3}}).positions(), (std::vector<Index>{0, 2, 3, 4}));
}

TEST_F(Steps, BadEntriesAreRefusedBeforeAnythingIsReserved) {
  Cache other({shape()});
  Sequence foreign = other.new_sequence();
  const auto refused = [&](std::string_view words, Sequence& second, Index tokens) {
    return refuses<ArgumentError>(words, [&] { return cache.step({{a, 1}, {second, tokens}}); });
  };
  EXPECT_TRUE(refused("sequence 1 brings 600 tokens, but max_forward is 512", b, 600));
  EXPECT_TRUE(refused("brings -1 tokens", b, -1));
  EXPECT_TRUE(refused("listed twice", a, 1));
  EXPECT_TRUE(refused("another cache", foreign, 1));
  EXPECT_EQ(cache.bytes_in_use(), 0);
  EXPECT_TRUE(cache.step({{a, 512}, {b, 512}}).is_open());
}

TEST_F(Steps, ASequenceInAnOpenStepCannotBeChanged) {
  const Step step = cache.step({{a, 1}});
  EXPECT_TRUE(refuses<StateError>("open step", [&] { return cache.step({{b, 1}, {a, 1}}); }));
  EXPECT_TRUE(refuses<StateError>("open step", [&] { a.rewind(0); }));
  EXPECT_TRUE(refuses<StateError>("open step", [&] { return a.fork(); }));
  EXPECT_TRUE(refuses<StateError>("open step", [&] { a.free(); }));
  EXPECT_TRUE(cache.step({{b, 1}}).is_open());
}

TEST_F(Steps, EachLayerThatStoresIsAttendedExactlyOnce) {
  Step step = cache.step({{a, 2}});
  EXPECT_TRUE(refuses<StateError>("that layer first", [&] { return attend(step, 1, two); }));
  attend(step, 0, two);
  EXPECT_TRUE(refuses<StateError>("already", [&] { return attend(step, 0, two); }));
  EXPECT_TRUE(refuses<StateError>("layer 2 has not been attended", [&] { step.commit(); }));
  attend(step, 2, two);
  step.commit();
  EXPECT_EQ(a.length(), 2);
}

TEST_F(Steps, AnEndedStepRefusesEverything) {
  Step step = cache.step({{a, 2}});
  step.abort();
  EXPECT_FALSE(step.is_open());
  EXPECT_TRUE(refuses<StateError>("ended", [&] { return attend(step, 0, two); }));
  EXPECT_TRUE(refuses<StateError>("ended", [&] { step.commit(); }));
  EXPECT_TRUE(refuses<StateError>("ended", [&] { step.abort(); }));
}

TEST_F(Steps, AnAbandonedStepGivesBackItsCopyOfASharedPage) {
  feed(cache, a, two, 2, {}, 3);
  b = a.fork();
  const Index before = cache.bytes_in_use();
  {
    Step step = cache.step({{b, 100}});
    attend(step, 0, constant_tokens(shape(), 100, kNan, kNan));
  }
  EXPECT_EQ(cache.bytes_in_use(), before);
  EXPECT_EQ(feed(cache, b, probe_tokens(shape(), 2, 1), 1, {}, 3)[0].out[0], 1);
}

TEST_F(Steps, OnlyAnEarlierEqualLayerThatStoresCanBeShared) {
  const auto refused = [](std::string_view words, const std::vector<std::optional<Layer>>& layers) {
    return refuses<ArgumentError>(words, [&] { return Cache(layers); });
  };
  Layer rotated = shape(0);
  rotated.rope = Rope{};
  EXPECT_TRUE(refused("earlier layer", {shape(0)}));
  EXPECT_TRUE(refused("not an attention layer", {std::nullopt, shape(0)}));
  EXPECT_TRUE(refused("Share layer 0 instead", {shape(), shape(0), shape(1)}));
  EXPECT_TRUE(refused("differ", {shape(), rotated}));
}

}  // namespace
}  // namespace sinkwell::test
