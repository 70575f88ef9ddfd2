#include <iterator>
#include <thread>

#include "texts.h"

namespace sinkwell::test {
namespace {

TEST(Prefix, FullAttentionGoesOnFromAnyTokenButLeavesTheLast) {
  Cache cache({full()});
  PrefixIndex index(cache, {.interval = 16});
  remember(cache, index, counting(200));
  EXPECT_EQ(index.lookup(leaving_at(77)).length(), 77);
  EXPECT_EQ(index.lookup(counting(200)).length(), 199);
  EXPECT_EQ(index.lookup(counting(300)).length(), 200);
  EXPECT_EQ(index.lookup(counting(1)).length(), 0);
  EXPECT_EQ(index.lookup({}).length(), 0);
  const PrefixStats stats = index.stats();
  EXPECT_EQ(std::tie(stats.lookups, stats.hits, stats.hit_tokens), std::tuple(5, 3, 476));
  EXPECT_EQ(std::tie(stats.checkpoints, stats.bytes, stats.idle_bytes),
            std::tuple(1, 4 * kPage, 4 * kPage));
  EXPECT_EQ(cache.bytes_in_use(), 0);
}

TEST(Prefix, AWindowGoesOnFromCheckpointsInsideOneChunkAndFromTheirReserves) {
  Cache cache({full(), windowed(8, 2)}, {.rewind = 10});
  PrefixIndex index(cache, {.interval = 400});
  Sequence sequence = cache.new_sequence();
  EXPECT_TRUE(index.mark(sequence, 150));
  grow(cache, sequence, 1000, 2);
  EXPECT_FALSE(index.mark(sequence, 900));
  EXPECT_EQ(index.lookup(counting(1000)).length(), 0);
  index.insert(sequence, counting(1000));
  // A checkpoint holds the window of the last token before its reserve too.
  for (const auto [common, found] : std::initializer_list<std::array<Index, 2>>{{1, 1},
                                                                                {138, 2},
                                                                                {139, 139},
                                                                                {150, 150},
                                                                                {388, 150},
                                                                                {389, 389},
                                                                                {988, 800},
                                                                                {995, 995}}) {
    EXPECT_EQ(index.lookup(leaving_at(common)).length(), found) << common;
  }
  Sequence hit = index.lookup(leaving_at(300));
  // (0 + 1 + 143 + ... + 150) / 10
  EXPECT_FLOAT_EQ(grow(cache, hit, 151, 2), 117.3F);
}

TEST(Prefix, TheSameTextAgainCostsOneTokenEvenWithoutAReserve) {
  Cache cache({windowed(64)});
  PrefixIndex index(cache);
  remember(cache, index, counting(319));
  Sequence hit = cache.load(index.lookup(counting(319)).to_bytes());
  ASSERT_EQ(hit.length(), 318);
  EXPECT_EQ(hit.rewindable(), 0);
  EXPECT_FLOAT_EQ(grow(cache, hit, 319), 286.5F);
}

TEST(Prefix, AChunkedLayerGoesOnFromAnywhereInItsChunk) {
  Layer layer = full();
  layer.chunk = 100;
  Cache cache({layer});
  PrefixIndex index(cache);
  remember(cache, index, counting(390));
  EXPECT_EQ(index.lookup(leaving_at(299)).length(), 0);
  Sequence hit = index.lookup(leaving_at(310));
  ASSERT_EQ(hit.length(), 310);
  EXPECT_FLOAT_EQ(grow(cache, hit, 311), 305);
}

TEST(Prefix, KeysCoverTheNamespaceAndTheWholePrefix) {
  Cache cache({windowed(8)});
  PrefixIndex index(cache, {.interval = 64});
  Text text = counting(128, 'b');
  Sequence sequence = index.lookup(text, "a");
  grow(cache, sequence, 128);
  EXPECT_TRUE(refuses<ArgumentError>("namespace", [&] { return index.insert(sequence, text); }));
  index.insert(sequence, text, "a");
  EXPECT_EQ(index.lookup(text, "a").length(), 127);
  EXPECT_EQ(index.lookup(text).length(), 0);
  EXPECT_EQ(index.lookup(std::span(text).subspan(1), "ab").length(), 0);
  text[0] += Index{1} << 32;
  EXPECT_EQ(index.lookup(text, "a").length(), 0);
}

TEST(Prefix, AHitIsInsertedOnlyWithTheTokensThatItWasFoundBy) {
  Cache cache({full()});
  PrefixIndex index(cache);
  remember(cache, index, counting(20));
  Sequence hit = index.lookup(counting(30));
  grow(cache, hit, 30);
  Sequence fork = hit.fork();
  EXPECT_TRUE(
      refuses<ArgumentError>("token 0 is 20, but the sequence came from a lookup that found 0",
                             [&] { return index.insert(fork, counting(10, 20)); }));
  EXPECT_EQ(index.lookup(counting(10, 20)).length(), 0);
  hit.rewind(15);
  grow(cache, hit, 20);
  EXPECT_TRUE(
      refuses<ArgumentError>("token 14", [&] { return index.insert(hit, leaving_at(14)); }));
  EXPECT_TRUE(index.insert(hit, leaving_at(15)));
}

TEST(Prefix, AMarkAmongDraftsHoldsTheAcceptedPathOrNothing) {
  Cache cache({windowed(2)});
  PrefixIndex index(cache);
  Sequence sequence = cache.new_sequence();
  grow(cache, sequence, 10);
  for (const Index length : {12, 13}) index.mark(sequence, length);
  Step step = cache.step({{sequence, Tree({-1, 0, 0})}});
  attend(step, 0, probe_tokens(full(), 100, 3));
  step.accept(sequence, {0, 2});
  step.commit();
  EXPECT_EQ(index.stats().checkpoints, 1);
  grow(cache, sequence, 30);
  index.insert(sequence, counting(30));
  Sequence hit = index.lookup(leaving_at(12));
  EXPECT_FLOAT_EQ(grow(cache, hit, 13), (102 + 12) / 2.0F);
  hit = index.lookup(leaving_at(13));
  EXPECT_FLOAT_EQ(grow(cache, hit, 14), 12.5F);
}

TEST(Prefix, ARewindForgetsTheCheckpointsThatItPasses) {
  Cache cache({windowed(8)}, {.rewind = 10});
  PrefixIndex index(cache, {.interval = 100});
  Sequence sequence = cache.new_sequence();
  grow(cache, sequence, 95);
  feed(cache, sequence, constant_tokens(full(), 8, 0, 1000));
  sequence.rewind(8);
  EXPECT_EQ(index.stats().checkpoints, 0);
  grow(cache, sequence, 150);
  Sequence fork = sequence.fork();
  sequence.free();
  index.insert(fork, counting(150));
  Sequence hit = index.lookup(leaving_at(120));
  EXPECT_FLOAT_EQ(grow(cache, hit, 101), 96.5F);
}

TEST(Prefix, TheLeastRecentlyUsedGivesWayAndOnlyToAStepThatFits) {
  Cache cache({full()}, {.max_bytes = 6 * kPage});
  PrefixIndex index(cache);
  for (const Index first : {1000, 2000, 3000}) remember(cache, index, counting(128, first));
  EXPECT_EQ(index.lookup(counting(129, 1000)).length(), 128);
  Sequence sequence = cache.new_sequence();
  EXPECT_EQ(cache.bytes_available(), 6 * kPage);
  EXPECT_EQ(cache.longest_forward({{sequence, 384}}), 384);
  EXPECT_TRUE(refuses<CapacityError>("8192 short", [&] { return cache.step({{sequence, 385}}); }));
  EXPECT_EQ(index.stats().evictions, 0);
  grow(cache, sequence, 65);
  EXPECT_EQ(index.lookup(counting(129, 2000)).length(), 0);
  EXPECT_EQ(index.lookup(counting(129, 1000)).length(), 128);
  EXPECT_EQ(index.lookup(counting(129, 3000)).length(), 128);
}

TEST(Prefix, ACheckpointThatWouldFreeNothingStays) {
  Cache cache({full()}, {.max_bytes = 2 * kPage});
  PrefixIndex index(cache);
  remember(cache, index, counting(64));
  const Sequence live = index.lookup(counting(65));
  for (const Index first : {1000, 2000}) remember(cache, index, counting(64, first));
  EXPECT_EQ(index.lookup(counting(65)).length(), 64);
}

TEST(Prefix, ACheckpointOnTheLastPageNeverCostsAStepItsRoom) {
  Cache cache({full()}, {.max_bytes = kPage});
  PrefixIndex index(cache);
  Sequence sequence = cache.new_sequence();
  grow(cache, sequence, 10);
  index.insert(sequence, counting(10));
  EXPECT_EQ(cache.bytes_needed({{sequence, 1}}), 0);
  EXPECT_FLOAT_EQ(grow(cache, sequence, 11), 5);
  EXPECT_EQ(index.lookup(counting(11)).length(), 10);
  sequence.rewind(4);
  feed(cache, sequence, constant_tokens(full(), 4, 0, 1000));
  sequence.free();
  Sequence hit = index.lookup(counting(11));
  ASSERT_EQ(hit.length(), 7);
  EXPECT_FLOAT_EQ(grow(cache, hit, 11), 5);
}

TEST(Prefix, AnIndexKeepsToItsOwnBudgetAndGivesEverythingBack) {
  Cache cache({full()});
  std::optional<PrefixIndex> index(std::in_place, cache, PrefixOptions{.max_bytes = 2 * kPage});
  for (const Index first : {1000, 2000, 3000}) remember(cache, *index, counting(64, first));
  Sequence large = cache.new_sequence();
  index->mark(large, 1);
  grow(cache, large, 129);
  EXPECT_FALSE(index->insert(large, counting(129)));
  EXPECT_EQ(index->stats().bytes, 2 * kPage);
  EXPECT_EQ(index->lookup(counting(65, 3000)).length(), 64);
  EXPECT_TRUE(refuses<StateError>("has one already", [&] { return PrefixIndex(cache); }));
  index->mark(large, 5);
  index.emplace(cache);
  EXPECT_EQ(index->stats().bytes, 0);
  EXPECT_TRUE(index->insert(large, counting(129)));
}

TEST(Prefix, AStatefulHitEndsExactlyWhereAStateWasGiven) {
  Cache cache({full(), windowed(8)}, {.rewind = 10});
  PrefixIndex index(cache, {.interval = 100, .stateful = true});
  Sequence sequence = cache.new_sequence();
  index.mark(sequence, 50);
  grow(cache, sequence, 300, 2);
  const std::vector<std::byte> early(3, std::byte{1});
  const std::vector<std::byte> late(5, std::byte{2});
  EXPECT_TRUE(
      refuses<ArgumentError>("no state", [&] { return index.insert(sequence, counting(9)); }));
  EXPECT_TRUE(index.insert(sequence, counting(300), "", late));
  EXPECT_TRUE(index.insert(sequence, counting(50), "", early));
  EXPECT_FALSE(index.insert(sequence, counting(150), "", early));
  std::vector<std::byte> state;
  EXPECT_EQ(index.lookup(counting(301), "", &state).length(), 300);
  EXPECT_EQ(state, late);
  EXPECT_EQ(index.lookup(counting(300), "", &state).length(), 50);
  EXPECT_EQ(state, early);
  EXPECT_EQ(index.lookup(counting(50), "", &state).length(), 0);
  EXPECT_TRUE(state.empty());
}

/// Requests that edit, repeat or extend earlier ones. Returns whether all had the right bits.
bool serve(const Model& model, Cache& cache, PrefixIndex& index, Dice& dice, Index forward) {
  std::vector<Text> texts{continued({}, 120, dice)};
  bool right = true;
  for (int request = 0; request < 8; ++request) {
    Text text = texts[dice.between(0, std::ssize(texts) - 1)];
    const Index size = std::ssize(text);
    text.resize(std::min<Index>(200, dice.pick({size, size, size - 1, dice.between(1, size)})));
    text = continued(text, dice.pick({text.size() < 2 ? 2 : 0, 2, 60, 100}), dice);
    Sequence sequence = index.lookup(text);
    if (dice.one_in(3)) sequence.rewind(dice.between(0, sequence.rewindable()));
    if (dice.one_in(3)) sequence = cache.load(sequence.to_bytes());
    if (dice.one_in(3)) cache.step({{sequence, 1}}).abort();
    index.mark(sequence, dice.between(0, 300));
    right &= model.agrees(text, model.feed(cache, sequence, text, dice.between(5, forward)));
    index.insert(sequence, std::span(text).first(text.size() - dice.pick({0, 0, 2})));
    texts.push_back(text);
  }
  return right;
}

class PrefixProperty : public testing::TestWithParam<int> {};

TEST_P(PrefixProperty, AHitGivesTheBitsOfComputingAfreshUnderASmallBudget) {
  Dice dice(GetParam());
  const Model model(dice);
  const Usage usage{.context = 300, .sequences = 2, .rewind = dice.pick({0, 3, 70})};
  const Index forward = dice.pick({20, 100, 300});
  const Index budget = peak_bytes(model.layers, usage, forward);
  Cache cache(model.layers, {.rewind = usage.rewind, .max_bytes = budget});
  PrefixIndex index(cache, {.interval = dice.pick({7, 50, 64})});
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(serve(model, cache, index, dice, forward));
    EXPECT_EQ(cache.bytes_in_use(), 0);
    EXPECT_LE(index.stats().bytes, budget);
  }
  EXPECT_GT(index.stats().hits, 0);
  EXPECT_GT(index.stats().evictions, 0);
  index.clear();
  EXPECT_EQ(index.stats().bytes, 0);
}

INSTANTIATE_TEST_SUITE_P(Seeds, PrefixProperty, seeds(30));

TEST(Prefix, ThreadsShareAnIndex) {
  Dice dice(3);
  const Model model(dice);
  Cache cache(model.layers,
              {.max_bytes = peak_bytes(model.layers, {.context = 300, .sequences = 6})});
  PrefixIndex index(cache, {.interval = 50});
  // Two of them ask for the same texts.
  const auto client = [&](int seed) {
    Dice own(seed);
    EXPECT_TRUE(serve(model, cache, index, own, 100));
  };
  std::array threads{std::thread(client, 0), std::thread(client, 0), std::thread(client, 1)};
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(cache.bytes_in_use(), 0);
}

}  // namespace
}  // namespace sinkwell::test
