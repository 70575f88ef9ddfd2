#include "driver.h"

namespace sinkwell::test {
namespace {

Layer probe(std::optional<Index> window = std::nullopt) {
  return {.kv_heads = 1, .head_dim = 1, .window = window, .storage = Storage::f32};
}

Tokens valued(std::initializer_list<float> values) {
  Tokens tokens;
  for (const float value : values) tokens.push_back(constant_tokens(probe(), 1, 0, value)[0]);
  return tokens;
}

TEST(Accept, RejectedDraftsLeaveNoTraceAfterTheRingWraps) {
  Cache cache({probe(8), probe()});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(probe(), 0, 20), 20, {}, 2);
  Step drafts = cache.step({{sequence, 4}});
  for (const Index layer : {0, 1}) attend(drafts, layer, valued({20, 1000, 1000, 1000}));
  drafts.accept(sequence, 1);
  drafts.commit();

  Step next = cache.step({{sequence, 1}});
  EXPECT_EQ(attend(next, 0, valued({21}))[0].out[0], 17.5);
  EXPECT_EQ(attend(next, 1, valued({21}))[0].out[0], 10.5);
  next.commit();
  EXPECT_EQ(sequence.length(), 22);
}

TEST(Accept, ANodeSeesItsAncestorsAndTheWindowFromItsOwnPosition) {
  Cache cache({probe(2)});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, valued({1000, 2}));
  Step step = cache.step({{sequence, Tree({-1, 0, 0, 1, -1})}});
  EXPECT_EQ(step.positions(), (std::vector<Index>{2, 3, 3, 4, 2}));
  std::vector<float> means;
  for (const auto& result : attend(step, 0, valued({10, 20, 30, 40, 50}))) {
    means.push_back(result.out[0]);
  }
  EXPECT_EQ(means, (std::vector<float>{6, 15, 20, 30, 26}));
  step.accept(sequence, {0, 2});
  step.commit();
  EXPECT_EQ(sequence.length(), 4);
  EXPECT_EQ(feed(cache, sequence, valued({0}))[0].out[0], 15);
}

TEST(Accept, ATreeTakesTheMemoryOfAChainAndCancellingGivesItAllBack) {
  Cache cache({probe()});
  Sequence parent = cache.new_sequence();
  feed(cache, parent, probe_tokens(probe(), 0, 60));
  Sequence child = parent.fork();
  const Index before = cache.bytes_in_use();
  const Tree roots(std::vector<Index>(100, -1));
  EXPECT_EQ(cache.bytes_needed({{child, roots}}), cache.bytes_needed({{child, 100}}));
  Step step = cache.step({{child, roots}});
  attend(step, 0, constant_tokens(probe(), 100, kNan, kNan));
  step.accept(child, 0);
  step.commit();
  EXPECT_EQ(child.length(), 60);
  EXPECT_EQ(cache.bytes_in_use(), before);
}

TEST(Accept, RejectedDraftsDoNotUseUpTheRewindReserve) {
  Cache cache({probe(4)}, {.rewind = 3});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(probe(), 0, 200));
  Step step = cache.step({{sequence, 100}});
  attend(step, 0, probe_tokens(probe(), 200, 100));
  step.accept(sequence, 1);
  step.commit();
  EXPECT_EQ(sequence.rewindable(), 3);
  sequence.rewind(3);
  EXPECT_EQ(feed(cache, sequence, probe_tokens(probe(), 198, 1))[0].out[0], 196.5);
}

TEST(Accept, AMalformedTreeIsRefused) {
  EXPECT_TRUE(refuses<ArgumentError>("node 0 is 0", [] { return Tree({0}); }));
  EXPECT_TRUE(refuses<ArgumentError>("node 1 is 2", [] { return Tree({-1, 2, 0}); }));
  EXPECT_TRUE(refuses<ArgumentError>("node 1 is -2", [] { return Tree({-1, -2}); }));
  EXPECT_TRUE(refuses<ArgumentError>("1025", [] { return Tree(std::vector<Index>(1025, -1)); }));
  Cache cache({probe()}, {.max_forward = 2});
  Sequence sequence = cache.new_sequence();
  EXPECT_TRUE(refuses<ArgumentError>("max_forward is 2",
                                     [&] { return cache.step({{sequence, Tree({-1, -1, -1})}}); }));
}

TEST(Accept, APathThatIsNotOneIsRefusedAndTheEarlierChoiceStands) {
  Cache cache({probe()});
  Sequence tree = cache.new_sequence();
  Sequence chain = cache.new_sequence();
  const Sequence outsider = cache.new_sequence();
  Step step = cache.step({{tree, Tree({-1, 0, 0, -1})}, {chain, 2}});
  attend(step, 0, valued({2, 1000, 4, 1000, 0, 0}));
  EXPECT_TRUE(refuses<StateError>("brings a tree", [&] { step.commit(); }));
  step.accept(tree, {3});
  step.accept(tree, {0, 2});
  EXPECT_TRUE(refuses<ArgumentError>("starts the path", [&] { step.accept(tree, {1}); }));
  EXPECT_TRUE(refuses<ArgumentError>("it is a root", [&] { step.accept(tree, {0, 3}); }));
  EXPECT_TRUE(refuses<ArgumentError>("parent is node 0", [&] { step.accept(tree, {0, 1, 2}); }));
  EXPECT_TRUE(refuses<ArgumentError>("parent is node 0", [&] { step.accept(tree, 3); }));
  EXPECT_TRUE(refuses<ArgumentError>("has node 4", [&] { step.accept(tree, {0, 4}); }));
  EXPECT_TRUE(refuses<ArgumentError>("has node -1", [&] { step.accept(tree, {-1}); }));
  EXPECT_TRUE(refuses<ArgumentError>("from 0 to 2", [&] { step.accept(chain, 3); }));
  EXPECT_TRUE(refuses<ArgumentError>("starts the path", [&] { step.accept(chain, {1}); }));
  EXPECT_TRUE(refuses<ArgumentError>("not in this step", [&] { step.accept(outsider, 0); }));
  step.commit();
  EXPECT_TRUE(refuses<StateError>("has ended", [&] { step.accept(tree, 0); }));
  EXPECT_EQ(chain.length(), 2);
  EXPECT_EQ(feed(cache, tree, valued({9}))[0].out[0], 5);
}

}  // namespace
}  // namespace sinkwell::test
