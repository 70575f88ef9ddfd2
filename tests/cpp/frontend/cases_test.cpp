// Small inputs that have broken other caches and kernels, with values worked out on paper.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "driver.h"
#include "reference.h"

namespace sinkwell::test {
namespace {

class EachStorage : public testing::TestWithParam<Storage> {
 protected:
  /// `rule` with one small head, in this test's storage.
  static Layer small(Layer rule) {
    rule.kv_heads = std::max<Index>(rule.kv_heads, 1);
    rule.head_dim = 8;
    rule.storage = GetParam();
    return fitted(rule);
  }

  /// Whether a result is `expected` in every channel. Quantising gives all constant tokens the same
  /// relative errors, which are divided out. That leaves the rounding of the weights to 7 bits.
  [[nodiscard]] testing::AssertionResult is(const Result<float>& result, float expected,
                                            float ulps = 0) const {
    const float slack = is_float(GetParam()) ? ulps * 0x1p-24F : 0.01F;
    for (std::size_t i = 0; i < unit.out.size(); ++i) {
      const float found = result.out[i] / unit.out[i];
      if (std::abs(unit.out[i] - 1) <= 2 * accuracy(GetParam()) &&
          std::abs(found - expected) <= slack * expected) {
        continue;
      }
      return testing::AssertionFailure() << result.out[i] << " where 1 gives " << unit.out[i];
    }
    return testing::AssertionSuccess();
  }

  std::mt19937 random{1};
  Result<float> unit = run(small({}), constant_tokens(small({}), 1, 0, 1))[0];
};

INSTANTIATE_TEST_SUITE_P(Cases, EachStorage, testing::ValuesIn(tested_storages()));

TEST_P(EachStorage, AChunkKeepsTheKeysThatItsEarlierRowsNeed) {
  const Layer layer = small({.window = 4, .sink_tokens = 2});
  for (const Index chunk : {1, 3, 4, 5, 9, 21}) {
    const Results results = run(layer, probe_tokens(layer, 0, 21), chunk);
    EXPECT_TRUE(is(results[10], 35.0F / 6, 4)) << chunk;
    EXPECT_TRUE(is(results[20], 12.5)) << chunk;
  }
}

TEST_P(EachStorage, TheWindowCountsTheQueryItself) {
  for (const auto& [window, mean] : {std::pair{4, 7.5F}, {5, 7.0F}}) {
    const Layer layer = small({.window = window});
    EXPECT_TRUE(is(run(layer, probe_tokens(layer, 0, 10))[9], mean));
  }
}

TEST_P(EachStorage, AChunkedLayerSeesItsOwnChunkAndTheSinkTokens) {
  const Layer layer = small({.sink_tokens = 1, .chunk = 8});
  const Results results = run(layer, probe_tokens(layer, 0, 20), 3);
  EXPECT_TRUE(is(results[7], 3.5));
  EXPECT_TRUE(is(results[8], 4));
  EXPECT_TRUE(is(results[18], 12.75));
}

TEST_P(EachStorage, RejectedDraftsLeaveNoTraceAfterTheRingWraps) {
  const Layer ring = small({.window = 8});
  Cache cache({ring, small({})}, {.rewind = 3, .device = tested_device()});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(ring, 0, 20), 1, {}, 2);
  Tokens drafts = constant_tokens(ring, 4, 0, 1000);
  drafts[0] = probe_tokens(ring, 20, 1)[0];
  feed(cache, sequence, drafts, 4, {}, 2);
  sequence.rewind(3);

  Step step = cache.step({{sequence, 1}});
  EXPECT_TRUE(is(attend(step, 0, probe_tokens(ring, 21, 1))[0], 17.5));
  EXPECT_TRUE(is(attend(step, 1, probe_tokens(ring, 21, 1))[0], 10.5));
  step.commit();
  EXPECT_EQ(sequence.length(), 22);
}

TEST_P(EachStorage, NoHeadSpillsIntoTheNext) {
  const Layer layer = small({.kv_heads = 5, .value_dim = 3, .window = 100, .sink_tokens = 3});
  Tokens tokens = random_tokens(layer, 10, 300, random);
  const Index size = value_size(layer);
  for (Token& token : tokens) {
    for (Index head = 0; head < 5; ++head) std::fill_n(&token.value[head * size], size, head);
  }
  for (const auto& result : run(layer, tokens, 37)) {
    for (Index i = 0; i < 10 * size; ++i) {
      const double head = std::floor(static_cast<double>(i) / static_cast<double>(2 * size));
      ASSERT_NEAR(result.out[i], head, is_float(GetParam()) ? 1e-5 : accuracy(GetParam()) * head);
    }
  }
}

TEST_P(EachStorage, TheSoftcapComesBeforeTheMask) {
  const Layer layer = small({});
  Tokens tokens = constant_tokens(layer, 2, 0, 1000);
  tokens[0] = constant_tokens(layer, 1, 0, 1)[0];
  EXPECT_TRUE(is(run(layer, tokens, 2, {.softcap = 1})[0], 1));
}

TEST_P(EachStorage, AlibiAppliesInDecode) {
  const Layer layer = small({});
  const Options options{.slopes = {std::numbers::ln2_v<float>}};
  EXPECT_TRUE(is(run(layer, probe_tokens(layer, 0, 3), 1, options)[2], 10.0F / 7, 4));
}

TEST_P(EachStorage, StreamingShortensAlibiDistancesToSinkTokens) {
  const Layer layer = small({.window = 2, .sink_tokens = 1, .streaming = true});
  const Options options{.slopes = {std::numbers::ln2_v<float>}};
  // Positions 0, 99 and 100 weigh 1, 2 and 4.
  EXPECT_TRUE(is(run(layer, probe_tokens(layer, 0, 101), 7, options)[100], 598.0F / 7, 4));
}

TEST_P(EachStorage, NanAndInfinityReachOnlyTheRowsThatSeeThem) {
  for (const bool in_keys : {false, true}) {
    const Layer layer = small({.values_in_keys = in_keys, .window = 5, .sink_tokens = 1});
    const Tokens clean = random_tokens(layer, 1, 80, random);
    const Results expected = run(layer, clean);
    for (const Index at : {10, 11, 63, 64, 65}) {
      Tokens tokens = clean;
      tokens[at] = constant_tokens(layer, 1, kNan, std::numeric_limits<float>::infinity())[0];
      const Results found = run(layer, tokens);
      EXPECT_TRUE(same_bits(std::span(found).first(at), std::span(expected).first(at)));
      EXPECT_TRUE(same_bits(std::span(found).subspan(at + 5), std::span(expected).subspan(at + 5)));
      EXPECT_TRUE(std::isnan(found[at + 4].out[0]));
      EXPECT_TRUE(same_bits(found, run(layer, tokens, 1)));
    }
  }
}

TEST_P(EachStorage, NanLeftInARecycledPageIsUnfelt) {
  const Layer layer = small({});
  Cache cache({layer}, {.device = tested_device()});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, constant_tokens(layer, 64, kNan, kNan));
  sequence = cache.new_sequence();
  EXPECT_TRUE(is(feed(cache, sequence, probe_tokens(layer, 0, 3))[2], 1));
}

TEST_P(EachStorage, ASequenceMayBringNoTokens) {
  const Layer layer = small({});
  Cache cache({layer}, {.device = tested_device()});
  std::array sequences{cache.new_sequence(), cache.new_sequence(), cache.new_sequence()};
  Step step = cache.step({{sequences[0], 0}, {sequences[1], 5}, {sequences[2], 0}});
  EXPECT_TRUE(is(attend(step, 0, probe_tokens(layer, 0, 5))[4], 2));
  step.commit();
  EXPECT_EQ(sequences[0].length() + sequences[2].length(), 0);
}

TEST_P(EachStorage, TheSinkLogitCountsOnceAndIsNeitherScaledNorCapped) {
  const Layer layer = small({.window = 3});
  const Tokens tokens = constant_tokens(layer, 4096, 0, 1);
  const Options scaled{.scale = 9, .softcap = 0.1, .sinks = {std::log(3.0F)}};
  for (const auto& [options, share] : {std::pair{Options{.sinks = {0}}, 0.75F}, {scaled, 0.5F}}) {
    const Results results = run(layer, tokens, 1000, options);
    for (Index p = 2; p < 4096; ++p) ASSERT_TRUE(is(results[p], share, 4)) << p;
    EXPECT_FLOAT_EQ(results.back().lse[0], std::log(3 / share));
  }
}

TEST_P(EachStorage, ARowWhoseLogitsAreAllMinusInfinityGivesZero) {
  const Layer layer = small({});
  Tokens tokens = constant_tokens(layer, 2, 1, 1);
  for (Token& token : tokens) token.key[0] = -std::numeric_limits<float>::infinity();
  const Result<float> result = run(layer, tokens)[1];
  if (!is_float(GetParam())) {
    EXPECT_TRUE(std::isnan(result.out[0])) << "a token with an infinity has no scale";
    return;
  }
  EXPECT_EQ(result.out[0], 0);
  EXPECT_EQ(result.lse[0], -std::numeric_limits<float>::infinity());
}

TEST_P(EachStorage, ThreadsThatSplitOneHeadsKeysGiveTheBitsOfOneThread) {
  const Layer layer = small({.value_dim = 24, .sink_tokens = 4});
  Cache cache({layer}, {.device = tested_device()});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, random_tokens(layer, 1, 3200, random));
  const Tokens last = random_tokens(layer, 12, 1, random);
  const Options options{.sinks = std::vector<float>(12, 5)};
  Results results;
  for (const int threads : {1, 5}) {
    set_threads(threads);
    Step step = cache.step({{sequence, 1}});
    results.push_back(attend(step, 0, last, options)[0]);
  }
  set_threads(std::nullopt);
  EXPECT_TRUE(same_bits(std::span(results).first(1), std::span(results).last(1)));
}

TEST_P(EachStorage, RotationUsesPositionsAndNotSlots) {
  const Layer layer = small({.window = 8, .sink_tokens = 4, .rope = Rope{}});
  const Tokens tokens = random_tokens(layer, 2, 23, random);
  const Results results = run(layer, tokens, 18);
  EXPECT_TRUE(same_bits(results, run(layer, tokens, 1)));
  EXPECT_LT(relative_error(layer, {}, tokens, results, 18), accuracy(GetParam()));
}

TEST_P(EachStorage, BeamsReorderedByForkingStayApart) {
  const Layer layer = small({});
  Cache cache({layer}, {.device = tested_device()});
  std::array beams{cache.new_sequence(), cache.new_sequence(), cache.new_sequence()};
  for (int i = 0; i < 3; ++i) {
    feed(cache, beams[i], constant_tokens(layer, 40, 0, 10 * static_cast<float>(i + 1)));
  }
  beams = {beams[2].fork(), beams[0].fork(), beams[0].fork()};
  EXPECT_TRUE(is(feed(cache, beams[0], constant_tokens(layer, 1, 0, 30))[0], 30));
  EXPECT_TRUE(is(feed(cache, beams[1], constant_tokens(layer, 1, 0, 51))[0], 11));
  EXPECT_TRUE(is(feed(cache, beams[2], constant_tokens(layer, 1, 0, 10))[0], 10));
  EXPECT_TRUE(is(feed(cache, beams[1], constant_tokens(layer, 1, 0, 11))[0], 11));
}

}  // namespace
}  // namespace sinkwell::test
