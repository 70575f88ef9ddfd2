#include <algorithm>
#include <map>

#include "texts.h"

namespace sinkwell::test {
namespace {

/// How many of the first `tokens` that count up from `first` a lookup finds.
Index found(PrefixIndex& index, Index tokens, Index first = 0) {
  return index.lookup(counting(tokens + 1, first)).length();
}

/// Begins a step that needs so many pages of each layer, and abandons it.
void press(Cache& cache, Index pages) {
  Sequence sequence = cache.new_sequence();
  cache.step({{sequence, 64 * pages}}).abort();
}

TEST(Eviction, AStepThatNeedsOnePageTakesOneFromTheTail) {
  Cache cache({full()}, {.max_bytes = 20 * kPage});
  PrefixIndex index(cache);
  remember(cache, index, counting(1250));
  press(cache, 1);
  EXPECT_EQ(found(index, 1250), 19 * 64);
  press(cache, 5);
  EXPECT_EQ(index.stats().bytes, 15 * kPage);
  Sequence hit = index.lookup(counting(1250));
  ASSERT_EQ(hit.length(), 15 * 64);
  EXPECT_FLOAT_EQ(grow(cache, hit, 961), 480);
  EXPECT_EQ(index.stats().evictions, 1);
}

TEST(Eviction, ASequenceThatFillsTheCacheCostsItsOwnPrefixNothing) {
  for (const Layer& layer : {full(), windowed(2000)}) {
    for (const Index chunk : {330, 1}) {
      Cache cache({layer}, {.max_bytes = 16 * kPage});
      PrefixIndex index(cache);
      Sequence sequence = cache.new_sequence();
      index.mark(sequence, 640);
      grow(cache, sequence, 680);
      index.insert(sequence, counting(680));
      feed(cache, sequence, probe_tokens(full(), 680, 330), chunk);
      EXPECT_EQ(found(index, 640), 640);
      Sequence hit = index.lookup(counting(681));
      ASSERT_EQ(hit.length(), 680);
      sequence.free();
      EXPECT_FLOAT_EQ(grow(cache, hit, 681), 340);
      EXPECT_EQ(index.stats().evictions, 0);
    }
  }
}

TEST(Eviction, ALookupAvoidsAPageOnlyWhileAStepWithoutRoomForACopyAppendsToIt) {
  for (const auto [pages, during] : {std::array<Index, 2>{2, 64}, {3, 70}}) {
    Cache cache({full()}, {.max_bytes = pages * kPage});
    PrefixIndex index(cache);
    Sequence sequence = cache.new_sequence();
    grow(cache, sequence, 70);
    index.insert(sequence, counting(70));
    Step step = cache.step({{sequence, 1}});
    EXPECT_EQ(found(index, 70), during);
    step.abort();
    EXPECT_EQ(found(index, 70), 70);
  }
}

TEST(Eviction, APageThatIsRewrittenDuringAnotherStepKeepsItsNewTokens) {
  Cache cache({full()}, {.max_bytes = 2 * kPage});
  PrefixIndex index(cache);
  Sequence first = cache.new_sequence();
  grow(cache, first, 10);
  index.insert(first, counting(10));
  Step open = cache.step({{first, 1}});
  Sequence second = index.lookup(leaving_at(5));
  feed(cache, second, constant_tokens(full(), 5, 0, 100));
  index.insert(second, leaving_at(5));
  second.free();
  open.abort();
  EXPECT_EQ(found(index, 10), 5);
  first.free();
  Text longer = leaving_at(5);
  longer.push_back(0);
  Sequence hit = index.lookup(longer);
  // (0 + 1 + 2 + 3 + 4 + 5 x 100 + 10) / 11
  EXPECT_FLOAT_EQ(grow(cache, hit, 11), 520.0F / 11);
}

TEST(Eviction, TheCheckpointsOfAWindowGoFromTheLastToTheFirst) {
  Cache cache({windowed(8)}, {.max_bytes = 12 * kPage});
  PrefixIndex index(cache, {.interval = 100});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(full(), 0, 500), 50);
  index.insert(sequence, counting(500));
  sequence.free();
  for (Index left = 5; left >= 0; --left) {
    press(cache, 12 - left);
    EXPECT_EQ(found(index, 500), 100 * left);
  }
}

TEST(Eviction, APrefixStaysWhileAnotherNamespaceHoldsItsPages) {
  Cache cache({full()}, {.max_bytes = 4 * kPage});
  PrefixIndex index(cache);
  Sequence sequence = cache.new_sequence();
  grow(cache, sequence, 128);
  index.insert(sequence, counting(128));
  remember(cache, index, counting(128, 1000));
  index.insert(sequence, counting(128), "newer");
  sequence.free();
  press(cache, 1);
  EXPECT_EQ(found(index, 128), 128);
  EXPECT_EQ(found(index, 128, 1000), 64);
}

TEST(Eviction, APageInTheReserveCostsOnlyTheLengthsThatSeeIt) {
  Cache cache({windowed(8)}, {.rewind = 200, .max_bytes = 7 * kPage});
  PrefixIndex index(cache);
  Sequence sequence = cache.new_sequence();
  grow(cache, sequence, 192);
  index.insert(sequence, counting(192));
  // The sequence now holds its keys from 128 on, and the first two pages are idle.
  feed(cache, sequence, probe_tokens(full(), 192, 150), 50);
  press(cache, 2);
  EXPECT_EQ(index.stats().idle_bytes, kPage);
  EXPECT_EQ(found(index, 134), 64);
  EXPECT_EQ(found(index, 192), 192);
  Sequence hit = index.lookup(counting(136));
  ASSERT_EQ(hit.length(), 135);
  EXPECT_FLOAT_EQ(grow(cache, hit, 136), 131.5F);
}

TEST(Eviction, TheNewestStateOfAConversationAndItsFirstStayWithinTheBudget) {
  Cache cache({full()});
  PrefixIndex index(cache, {.max_bytes = 5 * kPage, .stateful = true});
  const std::vector<std::byte> state(2 * kPage);
  Sequence sequence = cache.new_sequence();
  for (const Index length : {10, 20, 30, 40}) {
    grow(cache, sequence, length);
    EXPECT_TRUE(index.insert(sequence, counting(length), "", state));
    EXPECT_EQ(found(index, length), length);
  }
  EXPECT_EQ(found(index, 39), 10);
  EXPECT_EQ(index.stats().bytes, 5 * kPage);
}

/// A cache of whole pages of full attention, each named by the text up to its end.
struct Blocks {
  Index use(const Text& text, bool adds) {
    Index length = 0;
    for (++now; length < std::ssize(text); length += 64) {
      const Text name(text.begin(), text.begin() + length + 64);
      if (!adds && !used.contains(name)) break;
      used[name] = now;
    }
    return length;
  }

  /// The least recently used go, the last of a text first, unless a live text starts with them.
  void shrink_to(Index pages, const std::vector<Text>& live) {
    std::map<std::pair<Index, Index>, Text> order;
    for (const auto& [name, time] : used) {
      const auto starts = [&own = name](const Text& text) {
        return std::ranges::mismatch(own, text).in1 == own.end();
      };
      if (std::ranges::none_of(live, starts)) order[{time, -std::ssize(name)}] = name;
    }
    for (auto next = order.begin(); std::ssize(used) > pages; ++next) used.erase(next->second);
  }

  std::map<Text, Index> used;
  Index now = 0;
};

class EvictionProperty : public testing::TestWithParam<int> {};

TEST_P(EvictionProperty, FullAttentionKeepsWhatACacheOfBlocksWould) {
  Dice dice(GetParam());
  const Index layers = dice.between(1, 2);
  const Index room = dice.between(12, 20);
  Cache cache(std::vector<std::optional<Layer>>(layers, full()),
              {.max_bytes = room * layers * kPage});
  PrefixIndex index(cache);
  Blocks blocks;
  std::array<std::optional<Sequence>, 3> sequences;
  std::vector<Text> live(sequences.size());
  for (int request = 0; request < 40; ++request) {
    Text text;
    for (Index page = dice.between(1, 4); page > 0; --page) {
      text.resize(text.size() + 64, dice.between(0, 2));
    }
    const Index place = dice.pick({0, 0, 0, 0, 1, 2});
    Text asked = live[place] = text;
    asked.push_back(0);
    Sequence& sequence = sequences[place].emplace(index.lookup(asked));
    ASSERT_EQ(sequence.length(), blocks.use(text, false)) << request;
    blocks.shrink_to(room - (std::ssize(text) - sequence.length()) / 64, live);
    if (dice.one_in(2)) index.mark(sequence, 64 * dice.between(1, 4));
    if (sequence.length() < std::ssize(text)) grow(cache, sequence, std::ssize(text), layers);
    index.insert(sequence, text);
    blocks.use(text, true);
    ASSERT_EQ(index.stats().bytes, std::ssize(blocks.used) * layers * kPage) << request;
  }
  EXPECT_GT(index.stats().evictions, 0);
}

TEST_P(EvictionProperty, AnyModelFindsWhatLiveSequencesHoldHoweverFullTheCache) {
  Dice dice(GetParam());
  const Model model(dice);
  const Usage usage{.context = 200, .sequences = 3, .rewind = dice.pick({0, 3, 70})};
  Cache cache(model.layers,
              {.rewind = usage.rewind, .max_bytes = peak_bytes(model.layers, usage, 200)});
  PrefixIndex index(cache, {.interval = dice.pick({7, 64})});
  const Text prompt = continued({}, 100, dice);
  std::array<std::optional<Sequence>, 3> sequences;
  std::array<Text, 3> texts;
  for (Index request = 0; request < 16; ++request) {
    const Index place = dice.pick({0, 0, 0, 1, 2});
    Text& text = texts[place];
    text.assign(prompt.begin(), prompt.begin() + dice.between(0, 100));
    text.resize(text.size() + dice.between(1, 99), 3 + request);
    Sequence& sequence = sequences[place].emplace(index.lookup(text));
    model.feed(cache, sequence, text, dice.between(30, 200));
    ASSERT_TRUE(index.insert(sequence, text));
    if (request % 2 == 1) {
      Sequence filler = cache.new_sequence();
      Index tokens = 0;
      while (cache.bytes_needed({{filler, tokens + 64}}) <= cache.bytes_available()) tokens += 64;
      cache.step({{filler, tokens}}).abort();
    }
    for (Text asked : texts) {
      asked.push_back(0);
      ASSERT_EQ(index.lookup(asked).length(), std::ssize(asked) - 1) << request;
    }
  }
  EXPECT_GT(index.stats().evictions, 0);
}

INSTANTIATE_TEST_SUITE_P(Seeds, EvictionProperty, seeds(10));

}  // namespace
}  // namespace sinkwell::test
