
#include "driver.h"

namespace sinkwell::test {
namespace {

Layer ring(Index sink_tokens, Index window) {
  return {.kv_heads = 1, .head_dim = 4, .window = window, .sink_tokens = sink_tokens};
}

TEST(Sequence, ARewindIntoLostHistoryIsRefusedWithNothingChanged) {
  const Layer layer = ring(0, 8);
  Cache cache({layer});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(layer, 0, 200), 1);
  EXPECT_TRUE(refuses<ArgumentError>("rewind=190", [&] { sequence.rewind(190); }));
  EXPECT_TRUE(refuses<ArgumentError>("-1 tokens", [&] { sequence.rewind(-1); }));
  EXPECT_EQ(feed(cache, sequence, probe_tokens(layer, 200, 1))[0].out[0], 196.5);
}

TEST(Sequence, ALargeEnoughReserveReachesBackPastTheWindow) {
  const Layer layer = ring(0, 8);
  Cache cache({layer}, {.rewind = 190});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(layer, 0, 200), 1);
  sequence.rewind(190);
  EXPECT_EQ(feed(cache, sequence, probe_tokens(layer, 10, 1))[0].out[0], 6.5);
}

TEST(Sequence, RewindableFollowsTheRuleAndNotPageBorders) {
  const Layer layer = ring(2, 8);
  Cache cache({layer}, {.rewind = 3});
  Sequence sequence = cache.new_sequence();
  for (Index length = 1; length <= 200; ++length) {
    feed(cache, sequence, probe_tokens(layer, 0, 1));
    ASSERT_EQ(sequence.rewindable(), length <= 2 + 8 + 3 ? length : 3);
  }
}

TEST(Sequence, TheReserveCountsFromTheLongestLengthInForksToo) {
  const Layer layer = ring(0, 8);
  Cache cache({layer}, {.rewind = 5});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(layer, 0, 100));
  sequence.rewind(4);
  feed(cache, sequence, probe_tokens(layer, 96, 1));
  EXPECT_EQ(sequence.rewindable(), 2);
  EXPECT_EQ(sequence.fork().rewindable(), 2);
}

TEST(Sequence, AFreedOrMovedSequenceRefusesEverything) {
  Cache cache({ring(0, 8)});
  Sequence sequence = cache.new_sequence();
  sequence.free();
  EXPECT_TRUE(refuses<StateError>("freed", [&] { return sequence.length(); }));
  EXPECT_TRUE(refuses<StateError>("freed", [&] { return sequence.fork(); }));
  EXPECT_TRUE(refuses<StateError>("freed", [&] { sequence.rewind(0); }));
  EXPECT_TRUE(refuses<StateError>("freed", [&] { return cache.step({{sequence, 1}}); }));
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.Move): the misuse under test
  const auto length = [&] { return sequence.length(); };
  const Sequence taken = std::move(sequence);
  EXPECT_TRUE(refuses<StateError>("moved", length));
}

TEST(Sequence, AStepOutlivesItsCacheAndItsSequence) {
  const Layer layer = ring(0, 8);
  Step step = [&] {
    Cache cache({layer});
    Sequence sequence = cache.new_sequence();
    return cache.step({{sequence, 3}});
  }();
  EXPECT_EQ(attend(step, 0, probe_tokens(layer, 0, 3))[2].out[0], 1);
  step.commit();
}

TEST(Sequence, TenThousandLiveOnesShareAStep) {
  constexpr Index kCount = 10000;
  const Layer layer{.kv_heads = 1, .head_dim = 1, .storage = Storage::f32};
  Cache cache({layer});
  std::vector<Sequence> sequences;
  Tokens tokens;
  for (Index i = 0; i < kCount; ++i) {
    sequences.push_back(cache.new_sequence());
    std::ranges::move(probe_tokens(layer, 2 * i, 2), std::back_inserter(tokens));
  }
  std::vector<StepEntry> entries;
  entries.reserve(kCount);
  for (Sequence& sequence : sequences) entries.push_back({sequence, 2});
  Step step = cache.step(entries);
  const Results results = attend(step, 0, tokens);
  step.commit();
  for (Index i = 0; i < kCount; ++i) {
    ASSERT_EQ(results[2 * i + 1].out[0], static_cast<float>(2 * i) + 0.5F);
  }
  sequences.clear();
  EXPECT_EQ(cache.bytes_in_use(), 0);
}

}  // namespace
}  // namespace sinkwell::test
