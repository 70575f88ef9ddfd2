#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <iterator>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "driver.h"
#include "reference.h"

namespace sinkwell::test {
namespace {

class Accuracy : public testing::TestWithParam<Storage> {
 protected:
  std::mt19937 random{2};
};

INSTANTIATE_TEST_SUITE_P(Kernel, Accuracy, testing::ValuesIn(kStorages));

class FloatAccuracy : public Accuracy {};
INSTANTIATE_TEST_SUITE_P(Kernel, FloatAccuracy, testing::ValuesIn(kFloatStorages));

TEST_P(Accuracy, MeetsTheDocumentedBoundOn2048Keys) {
  const Layer layer{.kv_heads = 1, .head_dim = 128, .storage = GetParam()};
  const Tokens tokens = random_tokens(layer, 1, 2048, random);
  EXPECT_LT(relative_error(layer, {}, tokens, run(layer, tokens), 2016), accuracy(GetParam()));
}

TEST_P(Accuracy, ReadsTheLastChannelOfAnyHeadSizeAndRatio) {
  struct Shape {
    Index heads, kv_heads, head_dim, value_dim;
  };
  for (const Shape shape : {Shape{2, 1, 1, 1},
                            {2, 1, 72, 72},
                            {2, 1, 80, 80},
                            {2, 1, 100, 100},
                            {2, 1, 192, 128},
                            {2, 1, 576, 512},
                            {1, 1, 1024, 1024},
                            {1, 1, 1023, 1021},
                            {28, 4, 16, 16},
                            {71, 1, 16, 16}}) {
    const Layer layer{.kv_heads = shape.kv_heads,
                      .head_dim = shape.head_dim,
                      .value_dim = shape.value_dim,
                      .storage = GetParam()};
    Tokens tokens = random_tokens(layer, shape.heads, 70, random);
    for (Token& token : tokens) {
      for (Index i = 0; i < std::ssize(token.key); ++i) {
        if ((i + 1) % shape.head_dim != 0) token.key[i] = 0;
      }
      for (Index i = 0; i < std::ssize(token.value); ++i) {
        if ((i + 1) % shape.value_dim != 0) token.value[i] = 0;
      }
    }
    const Options options{.scale = 1};
    EXPECT_LT(relative_error(layer, options, tokens, run(layer, tokens, 33, options), 0),
              accuracy(GetParam()))
        << shape.head_dim;
  }
}

TEST_P(FloatAccuracy, ValuesInKeysGiveTheBitsOfValuesStoredApart) {
  Layer layer{.kv_heads = 1, .head_dim = 576, .value_dim = 512, .storage = GetParam()};
  Tokens tokens = random_tokens(layer, 3, 70, random);
  for (Token& token : tokens) token.value.assign(token.key.begin(), token.key.begin() + 512);
  const Results apart = run(layer, tokens);
  layer.values_in_keys = true;
  EXPECT_TRUE(same_bits(run(layer, tokens, 9), apart));
}

TEST_P(Accuracy, DoesNotDriftInALongStream) {
  const Layer layer{.kv_heads = 1,
                    .head_dim = 32,
                    .window = 60,
                    .sink_tokens = 4,
                    .storage = GetParam(),
                    .rope = Rope{.magnitude = 1.35},
                    .streaming = true};
  const Tokens tokens = random_tokens(layer, 1, 10000, random);
  const Results results = run(layer, tokens, 1);
  const double early =
      relative_error(layer, {}, tokens, {results.begin(), results.begin() + 400}, 100);
  const double late = relative_error(layer, {}, tokens, results, 9700);
  EXPECT_LT(late, accuracy(GetParam()));
  EXPECT_LT(late, 1.25 * early);
}

// An offset of 100 cancels in the softmax, but leaves the channel only the precision that the type
// has at 100, unless it is kept apart. These are the figures in
// docs/reference/limits.md.
TEST_P(Accuracy, AKeyOutlierCostsWhatTheDocsSay) {
  const Layer layer{.kv_heads = 1, .head_dim = 128, .storage = GetParam()};
  const Tokens plain = random_tokens(layer, 1, 512, random);
  Tokens shifted = plain;
  for (Token& token : shifted) token.key[5] += 100;
  const double error = relative_error(layer, {}, plain, run(layer, shifted), 448);
  EXPECT_LT(error, (std::array{2e-5, 3e-3, 2e-2, 5e-2, 2e-2, 0.16}[static_cast<int>(GetParam())]));
}

TEST_P(FloatAccuracy, FollowsLogitsThatClimbOrFallSteeply) {
  const Layer layer{.kv_heads = 1, .head_dim = 2, .storage = GetParam()};
  Tokens tokens = random_tokens(layer, 2, 1200, random);
  for (Index p = 0; p < 1200; ++p) {
    tokens[p].query = {32, 1, -32, -1};
    tokens[p].key = {std::floor(static_cast<float>(p) / 32), static_cast<float>(p % 32)};
  }
  // Logits near 1,000 are rounded to 6e-5 by float32 itself.
  const Options options{.scale = 0.75};
  EXPECT_LT(relative_error(layer, options, tokens, run(layer, tokens, 500, options), 1000),
            std::max(1e-4, accuracy(GetParam())));
}

TEST(Kernel, ALargeSoftcapKeepsFloat32Accuracy) {
  std::mt19937 random(3);
  const Layer layer{.kv_heads = 1, .head_dim = 64, .storage = Storage::f32};
  const Tokens tokens = random_tokens(layer, 1, 200, random);
  for (const double softcap : {0.01, 1.0, 50.0, 1e6}) {
    const Options options{.softcap = softcap};
    EXPECT_LT(relative_error(layer, options, tokens, run(layer, tokens, 200, options), 0), 1e-6);
  }
}

/// What a value becomes in storage: with a window of 1 the output is the token's own value.
float stored(Storage storage, float value) {
  const Layer layer{.kv_heads = 1, .head_dim = 1, .window = 1, .storage = storage};
  return run(layer, constant_tokens(layer, 1, 0, value))[0].out[0];
}

TEST(Kernel, StorageRoundsToNearestEven) {
  EXPECT_EQ(stored(Storage::f16, 2049), 2048);
  EXPECT_EQ(stored(Storage::f16, -2051), -2052);
  EXPECT_EQ(stored(Storage::f16, 65519), 65504);
  EXPECT_TRUE(std::isinf(stored(Storage::f16, 65520)));
  EXPECT_EQ(stored(Storage::f16, 0x1p-25F), 0);
  EXPECT_EQ(stored(Storage::f16, 0x3p-25F), 0x1p-23F);
  EXPECT_EQ(stored(Storage::f16, 0x1.ffcp-15F), 0x1p-14F);
  EXPECT_EQ(stored(Storage::bf16, 257), 256);
  EXPECT_EQ(stored(Storage::bf16, -259), -260);
  for (const Storage storage : kStorages) {
    EXPECT_TRUE(std::isnan(stored(storage, std::bit_cast<float>(0x7f800001))));
    EXPECT_TRUE(std::isnan(stored(storage, std::bit_cast<float>(0xffffffff))));
  }
}

TEST(Kernel, EveryFiniteFloat16SurvivesTheRoundTrip) {
  constexpr Index kDim = 1024;
  std::vector<std::uint16_t> halves;
  for (std::uint32_t bits = 0; bits < 0x10000; ++bits) {
    if ((bits & 0x7c00U) != 0x7c00U) halves.push_back(bits == 0x8000 ? 0 : bits);
  }
  const Index count = std::ssize(halves) / kDim;
  const std::vector<float> zeros(count);
  std::vector<std::uint16_t> out(halves.size());
  Cache cache({Layer{
      .kv_heads = 1, .head_dim = 1, .value_dim = kDim, .window = 1, .storage = Storage::f16}});
  Sequence sequence = cache.new_sequence();
  Step step = cache.step({{sequence, count}});
  const auto keys = ConstTensor::dense(zeros.data(), DType::f32, {count, 1, 1});
  attention({.step = step,
             .query = keys,
             .key = keys,
             .value = ConstTensor::dense(halves.data(), DType::f16, {count, 1, kDim}),
             .out = Tensor::dense(out.data(), DType::f16, {count, 1, kDim})});
  EXPECT_EQ(out, halves);
}

TEST(Kernel, TheHostsFloatModeChangesNoBitAndIsKept) {
  std::mt19937 random(4);
  const Layer layer{.kv_heads = 1, .head_dim = 10, .storage = Storage::f32, .rope = Rope{}};
  Tokens tokens = random_tokens(layer, 2, 150, random);
  for (Token& token : tokens) token.value[0] *= 1e-39F;
  const Results expected = run(layer, tokens);
  ASSERT_EQ(std::fpclassify(expected.back().out[0]), FP_SUBNORMAL);

  std::fenv_t saved;
  std::fegetenv(&saved);
  std::fesetround(FE_UPWARD);
#ifdef __x86_64__
  const unsigned mode = _mm_getcsr() | 0x8040U;  // flush denormals, in and out
  _mm_setcsr(mode);
#endif
  const Results found = run(layer, tokens);
#ifdef __x86_64__
  EXPECT_EQ(_mm_getcsr() >> 6U, mode >> 6U);
#endif
  std::fesetenv(&saved);
  EXPECT_TRUE(same_bits(found, expected));
}

}  // namespace
}  // namespace sinkwell::test
