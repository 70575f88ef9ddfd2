#include <algorithm>
#include <array>
#include <limits>

#include "dice.h"
#include "driver.h"

namespace sinkwell::test {
namespace {

using Layers = std::vector<std::optional<Layer>>;
using Ranges = std::vector<LayerRange>;

// 64 tokens x (16 + 16) channels x 2 bytes.
constexpr Index kSmallPage = 4096;

Layer plain(std::optional<Index> window = std::nullopt, Index sink_tokens = 0) {
  return {.kv_heads = 1, .head_dim = 16, .window = window, .sink_tokens = sink_tokens};
}

Layer sharing(Index owner) {
  Layer layer = plain();
  layer.shares = owner;
  return layer;
}

Layer random_kind(Dice& dice) {
  Layer layer = plain(std::nullopt, dice.pick({0, 4, 64, 70}));
  const Index reach = dice.pick({1, 5, 63, 64, 65, 200});
  if (dice.one_in(4)) {
    layer.chunk = reach;
  } else if (!dice.one_in(4)) {
    layer.window = reach;
  }
  return layer;
}

/// Commits a step of a cache of one layer, and returns the bytes in use while it was open.
Index advance(Cache& cache, std::span<Sequence> sequences, Index tokens) {
  std::vector<StepEntry> entries;
  for (Sequence& sequence : sequences) entries.push_back({sequence, tokens});
  Step step = cache.step(entries);
  attend(step, 0, constant_tokens(plain(), tokens * std::ssize(sequences), 0, 0));
  const Index bytes = cache.bytes_in_use();
  step.commit();
  return bytes;
}

TEST(Sizing, CountsEachKindOfLayer) {
  const Usage usage{.context = 1000};
  EXPECT_EQ(peak_bytes({plain()}, usage), 16 * kSmallPage);
  EXPECT_EQ(peak_bytes({plain(), std::nullopt, sharing(0)}, usage, 1), 16 * kSmallPage);
  // A sink page, and 128 + 65 tokens, which lie in 4 pages however they fall.
  EXPECT_EQ(peak_bytes({plain(128, 4)}, usage, 65), 5 * kSmallPage);
  EXPECT_EQ(peak_bytes({plain(128, 4)}, {.context = 1000, .rewind = 1}, 65), 6 * kSmallPage);
  EXPECT_EQ(peak_bytes({plain(128, 4)}, {.context = kMaxLength, .sequences = 3}, 65),
            18 * kSmallPage);
}

TEST(Sizing, TheLongestForwardIsTheLastThatFits) {
  const Usage usage{.context = 1000};
  EXPECT_EQ(longest_forward({plain(128, 4)}, usage, 5 * kSmallPage), 65);
  EXPECT_EQ(longest_forward({plain(128, 4)}, usage, 5 * kSmallPage - 1), 1);
  EXPECT_EQ(longest_forward({plain(128, 4)}, usage, 3 * kSmallPage), 0);
  EXPECT_EQ(longest_forward({plain()}, usage, 16 * kSmallPage), 1000);
  EXPECT_EQ(longest_forward({plain()}, usage, 15 * kSmallPage), 0);
}

TEST(Sizing, RefusesWhatCannotBeCounted) {
  const Usage vast{.context = kMaxLength, .sequences = kMaxLength};
  EXPECT_TRUE(refuses<ArgumentError>("2^63", [&] { return peak_bytes({plain()}, vast); }));
  EXPECT_EQ(longest_forward({plain()}, vast, std::numeric_limits<Index>::max()), 0);
  EXPECT_TRUE(refuses<ArgumentError>("context is 0", [] { return peak_bytes({plain()}, {}); }));
  EXPECT_TRUE(refuses<ArgumentError>("max_forward is 0",
                                     [] { return peak_bytes({plain()}, {.context = 1}, 0); }));
  EXPECT_TRUE(refuses<ArgumentError>(
      "max_bytes is -1", [] { return longest_forward({plain()}, {.context = 1}, -1); }));
}

class RandomSizing : public testing::TestWithParam<int> {};

TEST_P(RandomSizing, ThePeakIsNeverExceededByForksRewindsOrFullSteps) {
  Dice dice(GetParam());
  const Layer layer = random_kind(dice);
  const Index forward = dice.pick({1, 7, 64, 150});
  const Usage usage{dice.pick({150, 600}), dice.between(1, 3), dice.pick({0, 3, 100})};
  Cache cache({layer}, {forward, usage.rewind, peak_bytes({layer}, usage, forward)});
  std::vector<Sequence> sequences;
  sequences.push_back(cache.new_sequence());
  while (sequences[0].length() + forward <= usage.context) {
    if (dice.one_in(3)) sequences.erase(sequences.begin() + 1, sequences.end());
    while (std::ssize(sequences) < usage.sequences) sequences.push_back(sequences[0].fork());
    ASSERT_NO_THROW(advance(cache, sequences, dice.one_in(2) ? forward : dice.between(1, forward)));
    if (!dice.one_in(5)) continue;
    const Index back = dice.between(0, std::min(forward, sequences[0].rewindable()));
    for (Sequence& sequence : sequences) sequence.rewind(back);
  }
}

TEST_P(RandomSizing, ThePeakIsReachedToWithinAPage) {
  Dice dice(GetParam());
  const Layer layer = random_kind(dice);
  const Index forward = dice.pick({1, 7, 64, 150});
  const Usage usage{.context = dice.pick({150, 900}), .rewind = dice.pick({0, 3, 100})};
  Cache cache({layer}, {.rewind = usage.rewind});
  std::array sequences{cache.new_sequence()};
  Index most = 0;
  while (sequences[0].length() + forward <= usage.context) {
    most = std::max(most, cache.bytes_in_use() + cache.bytes_needed({{sequences[0], forward}}));
    advance(cache, sequences, 1);
  }
  EXPECT_LE(most, peak_bytes({layer}, usage, forward));
  EXPECT_GE(most, peak_bytes({layer}, usage, forward) - kSmallPage);
}

TEST_P(RandomSizing, AWholePromptFitsInChunksUpToACachesLongestForward) {
  Dice dice(GetParam());
  const Layer layer = random_kind(dice);
  Cache cache({layer},
              {.rewind = dice.pick({0, 50}), .max_bytes = dice.between(7, 12) * kSmallPage});
  std::array sequences{cache.new_sequence()};
  advance(cache, sequences, dice.between(0, 300));
  const Sequence other = dice.one_in(2) ? sequences[0].fork() : cache.new_sequence();
  Index left = dice.between(1, 800);
  const Index longest = cache.longest_forward({{sequences[0], left}});
  if (longest == 0) {
    EXPECT_GT(cache.bytes_needed({{sequences[0], left}}), cache.bytes_available());
    return;
  }
  while (left > 0) {
    const Index chunk = std::min(left, dice.one_in(2) ? longest : dice.between(1, longest));
    ASSERT_NO_THROW(advance(cache, sequences, chunk));
    left -= chunk;
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomSizing, seeds(60));

TEST(Sizing, ACachesLongestForwardHeedsMaxForwardAndTheWholePrompt) {
  Cache ring({plain(128, 4)}, {.max_forward = 100, .max_bytes = 5 * kSmallPage});
  Sequence windowed = ring.new_sequence();
  EXPECT_EQ(ring.longest_forward({{windowed, 30}}), 30);
  EXPECT_EQ(ring.longest_forward({{windowed, 260}}), 100);
  EXPECT_EQ(ring.longest_forward({{windowed, 100000}}), 65);
  Cache full({plain()}, {.max_bytes = 5 * kSmallPage});
  Sequence growing = full.new_sequence();
  EXPECT_EQ(full.longest_forward({{growing, 320}}), 320);
  EXPECT_EQ(full.longest_forward({{growing, 321}}), 0);
}

Ranges split(const Layers& layers, std::initializer_list<double> weights) {
  return split_layers(layers, weights);
}

TEST(SplitLayers, FollowsTheWeightsAndLeavesNoShardEmpty) {
  const Layers layers(30, plain());
  EXPECT_EQ(split(layers, {1}), (Ranges{{0, 30}}));
  EXPECT_EQ(split(layers, {2, 1}), (Ranges{{0, 20}, {20, 30}}));
  EXPECT_EQ(split(layers, {16, 8, 8}), (Ranges{{0, 15}, {15, 22}, {22, 30}}));
  EXPECT_EQ(split(layers, {1e-9, 1, 1e-9}), (Ranges{{0, 1}, {1, 29}, {29, 30}}));
}

TEST(SplitLayers, KeepsSharedKeysWithTheirOwner) {
  const Layers layers{plain(), plain(), std::nullopt, plain(), sharing(1), sharing(3), plain()};
  EXPECT_EQ(split(layers, {2, 5}), (Ranges{{0, 1}, {1, 7}}));
  EXPECT_EQ(split(layers, {4, 3}), (Ranges{{0, 6}, {6, 7}}));
  EXPECT_EQ(split(layers, {9, 1, 1}), (Ranges{{0, 1}, {1, 6}, {6, 7}}));
  EXPECT_TRUE(refuses<ArgumentError>("at most 3", [&] { return split(layers, {1, 1, 1, 1}); }));
}

TEST(SplitLayers, RefusesWeightsThatAreNotPositive) {
  const Layers layers(4, plain());
  EXPECT_TRUE(refuses<ArgumentError>("no weights", [&] { return split(layers, {}); }));
  EXPECT_TRUE(refuses<ArgumentError>("weight is 0", [&] { return split(layers, {1, 0}); }));
  EXPECT_TRUE(refuses<ArgumentError>("positive", [&] { return split(layers, {kNan}); }));
}

}  // namespace
}  // namespace sinkwell::test
