// Runs of tokens that see each other.
#include <algorithm>
#include <iterator>

#include "dice.h"
#include "driver.h"
#include "reference.h"

namespace sinkwell::test {
namespace {

using Spans = std::vector<TokenSpan>;

Layer small(Layer layer) {
  layer.kv_heads = layer.head_dim = 1;
  layer.storage = Storage::f32;
  return fitted(layer);
}

Results run_with(const Layer& layer, const Tokens& tokens, const Spans& spans,
                 const Options& options = {}) {
  Cache cache({layer}, {.device = tested_device()});
  Sequence sequence = cache.new_sequence();
  Step step = cache.step({{sequence, std::ssize(tokens), spans}});
  return attend(step, 0, tokens, options);
}

void expect_mean_positions(const Layer& layer, const Spans& spans, const std::vector<double>& means,
                           const Options& options = {}) {
  const Results results =
      run_with(layer, probe_tokens(layer, 0, std::ssize(means)), spans, options);
  for (std::size_t i = 0; i < means.size(); ++i)
    EXPECT_NEAR(results[i].out[0], means[i], 1e-5) << i;
}

TEST(Spans, AQuerySeesTheRestOfItsOwnSpanAndNoMore) {
  expect_mean_positions(small({}), {{1, 4}, {4, 6}}, {0, 1.5, 1.5, 1.5, 2.5, 2.5, 3});
}

TEST(Spans, AWindowLimitsOnlyWhatLiesBehind) {
  expect_mean_positions(small({.window = 2}), {{2, 7}}, {0, 0.5, 3.5, 4, 4.5, 5, 5.5, 6.5});
}

TEST(Spans, AChunkLimitsOnlyWhatLiesBehind) {
  expect_mean_positions(small({.chunk = 4}), {{2, 6}}, {0, 0.5, 2.5, 2.5, 4.5, 4.5, 5});
}

TEST(Spans, SinkTokensInASpanSeeItsLaterKeys) {
  // Position 3 sees 0, 1, 3 and 4, and positions 4 and 5 the sink tokens and themselves.
  expect_mean_positions(small({.window = 1, .sink_tokens = 2}), {{0, 5}}, {2, 2, 2, 2, 5. / 3, 2});
}

TEST(Spans, ALayerCanStayCausal) {
  expect_mean_positions(small({}), {{0, 4}}, {0, 0.5, 1, 1.5}, {.spans = false});
}

TEST(Spans, WhatLiesBeyondASpanIsUnfelt) {
  const Layer layer = small({});
  Tokens tokens = probe_tokens(layer, 0, 9);
  std::ranges::copy(constant_tokens(layer, 4, kNan, kNan), tokens.begin() + 5);
  const Results results = run_with(layer, tokens, {{2, 5}, {5, 8}});
  for (Index i = 2; i < 5; ++i) EXPECT_NEAR(results[i].out[0], 2, 1e-5) << i;
}

TEST(Spans, BadOnesAreRefusedWithNothingReserved) {
  const Layer layer = small({});
  Cache cache({layer}, {.device = tested_device()});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(layer, 0, 10));
  const Index bytes = cache.bytes_in_use();
  const auto is_refused = [&](std::string_view words, const Spans& spans) {
    return refuses<ArgumentError>(words, [&] { return cache.step({{sequence, 100, spans}}); });
  };
  EXPECT_TRUE(is_refused("positions from 10 up to 110", {{9, 12}}));
  EXPECT_TRUE(is_refused("positions from 10 up to 110", {{100, 111}}));
  EXPECT_TRUE(is_refused("is empty", {{12, 12}}));
  EXPECT_TRUE(is_refused("is empty", {{14, 12}}));
  EXPECT_TRUE(is_refused("after one that ends at 20", {{10, 20}, {19, 30}}));
  EXPECT_TRUE(is_refused("after one that ends at 30", {{20, 30}, {10, 20}}));
  EXPECT_TRUE(refuses<ArgumentError>(
      "a tree and has spans", [&] { return cache.step({{sequence, Tree({-1, 0}), {{10, 12}}}}); }));
  EXPECT_EQ(cache.bytes_in_use(), bytes);
  Step step = cache.step({{sequence, 100, {{10, 110}}}});
  EXPECT_TRUE(refuses<ArgumentError>("has spans", [&] { return step.record(); }));
}

TEST(Spans, WhatIsKeptOfASpanIsWhatACausalStepWouldHaveStored) {
  const Layer layer = small({.window = 5});
  Cache cache({layer}, {.rewind = 4, .device = tested_device()});
  Sequence sequence = cache.new_sequence();
  Step step = cache.step({{sequence, 12, {{2, 12}}}});
  attend(step, 0, probe_tokens(layer, 0, 12));
  step.accept(sequence, 9);
  step.commit();
  sequence.rewind(2);
  EXPECT_NEAR(feed(cache, sequence, probe_tokens(layer, 7, 1))[0].out[0], 5, 1e-5);
}

/// A text with spans, beside another sequence with its own, in a layer and in one that shares it.
class RandomSpans : public testing::TestWithParam<int> {
 protected:
  RandomSpans() {
    for (Token& token : tokens) {
      for (auto* part : {&token.query, &token.key, &token.value}) make_exact(*part);
    }
    // Most of a long text is only stored, so that its spans cross a segment's end at little cost.
    for (Index end = first; end < length;) {
      const Index begin = std::min(end + dice.pick({0, 0, 1, 9, 70}), length - 1);
      end = std::min(begin + dice.pick({1, 2, 7, 64, 140}), length);
      spans.push_back({begin, end});
    }
  }

  [[nodiscard]] bool is_in_span(Index position) const {
    return std::ranges::any_of(
        spans, [&](TokenSpan span) { return span.begin <= position && position < span.end; });
  }

  /// The results from `first` on, in steps of at least `chunk` tokens that cut no span.
  Results play(Index chunk, const Spans& all, Index neighbours) {
    Layer sharing = layer;
    sharing.shares = 0;
    Cache cache({layer, sharing}, {.device = tested_device()});
    Sequence sequence = cache.new_sequence();
    Step past = cache.step({{sequence, first}});
    store(past, 0, std::span(tokens).first(first));
    past.commit();
    Results results;
    for (Index begin = first; begin < length; begin = sequence.length()) {
      Index end = std::min(begin + chunk, length);
      Spans own;
      for (const TokenSpan span : all) {
        if (span.begin < begin || span.begin >= end) continue;
        own.push_back(span);
        end = std::max(end, span.end);
      }
      Sequence other = cache.new_sequence();
      Step step =
          cache.step({{other, neighbours, neighbours == 0 ? Spans{} : Spans{{1, neighbours}}},
                      {sequence, end - begin, own}});
      Tokens brought(tokens.begin(), tokens.begin() + neighbours);
      brought.insert(brought.end(), tokens.begin() + begin, tokens.begin() + end);
      const Results made = attend(step, 0, brought, options);
      EXPECT_TRUE(neighbours == 0 || same_bits(made, attend(step, 1, brought, options)));
      results.insert(results.end(), made.begin() + neighbours, made.end());
      step.commit();
    }
    return results;
  }

  Dice dice{GetParam()};
  Layer layer = random_layer(dice);
  Index heads = layer.kv_heads * dice.pick({1, 2, 3});
  Options options = random_options(dice, heads);
  Index first = dice.pick({0, 0, 50, 990});
  Index length = first + dice.pick({9, 100, 220});
  Tokens tokens = random_tokens(layer, heads, length, dice.engine());
  Spans spans;
};

TEST_P(RandomSpans, MatchFloat64AndKeepTheirBits) {
  const Results whole = play(length, spans, 0);
  for (Index position = first; position < length; position += dice.between(1, 12)) {
    const Result<double> expected = reference(layer, options, tokens, position, spans);
    for (std::size_t i = 0; i < expected.out.size(); ++i) {
      ASSERT_NEAR(whole[position - first].out[i], expected.out[i], tolerance(layer)) << position;
    }
  }
  set_threads(3);
  EXPECT_TRUE(same_bits(whole, play(dice.pick({1, 20, 90}), spans, 3)));
  set_threads(std::nullopt);
  const Results causal = play(length, {}, 0);
  for (Index i = 0; i < length - first; ++i) {
    ASSERT_TRUE(is_in_span(first + i) || same_bits({&whole[i], 1}, {&causal[i], 1})) << first + i;
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomSpans, seeds(40));

}  // namespace
}  // namespace sinkwell::test
