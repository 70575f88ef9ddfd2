#include <algorithm>
#include <cmath>

#include "driver.h"
#include "reference.h"

namespace sinkwell::test {
namespace {

class Quantised : public testing::TestWithParam<Storage> {
 protected:
  std::mt19937 random{5};
  Layer layer{.kv_heads = 1, .head_dim = 128, .storage = GetParam()};
};

INSTANTIATE_TEST_SUITE_P(Kernel, Quantised, testing::ValuesIn(kQuantisedStorages));

void scale(std::vector<float>& values, double factor) {
  for (float& value : values) value = static_cast<float>(value * factor);
}

TEST_P(Quantised, TakesNoMoreBitsThanDocumented) {
  Cache cache({layer});
  Sequence sequence = cache.new_sequence();
  const double bits =
      static_cast<double>(cache.bytes_needed({{sequence, 2048}})) * 8 / (2048 * 256);
  EXPECT_EQ(bits, GetParam() == Storage::int4 ? 4.625 : 8.625);
}

TEST_P(Quantised, IsAsAccurateAtAnyMagnitude) {
  const Tokens plain = random_tokens(layer, 1, 300, random);
  for (const double size : {1e-37, 1e-30, 1e-8, 1e8, 1e30, 1e36}) {
    Tokens tokens = plain;
    for (Token& token : tokens) {
      scale(token.query, 1 / size);
      scale(token.key, size);
      scale(token.value, size);
    }
    // A bf16 dot takes products under 1e-38 for zero, be it the values or the queries that are
    // tiny.
    const bool extreme = size < 1e-30 || size > 1e30;
    if (extreme && GetParam() == Storage::fp8 && multiplies_bf16()) continue;
    EXPECT_LT(relative_error(layer, {}, tokens, run(layer, tokens), 236), accuracy(GetParam()))
        << size;
  }
}

TEST_P(Quantised, HoldsTheLargestAndTheSmallestFloats) {
  layer.window = 1;
  for (const double size : {1e-40, 8e37}) {
    Tokens tokens = random_tokens(layer, 1, 4, random);
    for (Token& token : tokens) scale(token.value, size);
    if (size < 1 && GetParam() == Storage::fp8 && multiplies_bf16()) continue;
    EXPECT_LT(relative_error(layer, {}, tokens, run(layer, tokens), 0), accuracy(GetParam()))
        << size;
  }
}

// The mean of many values is small, so errors that lean one way would stand out against it.
TEST_P(Quantised, ErrorsAverageOutOverALongContext) {
  layer.head_dim = 1;
  layer.value_dim = 128;
  layer.chunk = 64;
  Tokens tokens = random_tokens(layer, 1, 32768, random);
  for (Token& token : tokens) token.key[0] = 0;
  const Results results = run(layer, tokens, 4096);
  double error = 0;
  double size = 0;
  for (Index channel = 0; channel < 128; ++channel) {
    double exact = 0;
    double found = 0;
    for (const Token& token : tokens) exact += token.value[channel];
    for (Index last = 63; last < 32768; last += 64) found += 64 * results[last].out[channel];
    error += std::pow(found - exact, 2);
    size += std::pow(exact, 2);
  }
  EXPECT_LT(std::sqrt(error / size), accuracy(GetParam()));
}

TEST_P(Quantised, ZerosStayZero) {
  Tokens tokens = random_tokens(layer, 1, 70, random);
  for (Token& token : tokens) {
    scale(token.key, 0);
    scale(token.value, 0);
  }
  const Result<float> last = run(layer, tokens).back();
  EXPECT_EQ(last.out, std::vector<float>(128));
  EXPECT_FLOAT_EQ(last.lse[0], std::log(70.0F));
}

TEST_P(Quantised, ALoudTokenDoesNotCoarsenItsNeighbours) {
  layer.window = 8;
  Tokens tokens = random_tokens(layer, 1, 60, random);
  const Results quiet = run(layer, tokens);
  scale(tokens[3].key, 1e6);
  scale(tokens[3].value, 1e6);
  const Results loud = run(layer, tokens);
  EXPECT_TRUE(same_bits(std::span(quiet).subspan(11), std::span(loud).subspan(11)));
}

TEST_P(Quantised, ValuesInKeysAreAsAccurateWhereverTheyEnd) {
  for (const auto& [head_dim, value_dim] : {std::pair{576, 512}, {128, 100}, {80, 17}}) {
    layer.head_dim = head_dim;
    layer.value_dim = value_dim;
    layer.values_in_keys = true;
    const Tokens tokens = random_tokens(layer, 2, 200, random);
    EXPECT_LT(relative_error(layer, {}, tokens, run(layer, tokens, 9), 150), accuracy(GetParam()))
        << head_dim;
  }
}

// Codes and queries at their limits in every channel, where sums of 16 or 32 bits could overflow.
TEST_P(Quantised, TheLargestSumsDoNotOverflow) {
  layer.head_dim = kMaxHeadDim;
  Tokens tokens = constant_tokens(layer, 64, 0, 0);
  for (Token& token : tokens) token.query[0] = token.key[0] = token.value[0] = 1;  // mixed evenly
  for (const double sign : {1, -1}) {
    const Result<float> last = run(layer, tokens, 64, {.scale = sign}).back();
    EXPECT_NEAR(last.lse[0], std::log(64.0) + sign, accuracy(GetParam()));
    EXPECT_NEAR(last.out[0], 1, accuracy(GetParam()));
    for (Token& token : tokens) {
      scale(token.query, -1);
      scale(token.key, -1);
    }
  }
}

TEST(QuantisedPairs, KeysAndValuesEachBringTheirOwnError) {
  std::mt19937 random(6);
  Layer layer{.kv_heads = 1, .head_dim = 128};
  const Tokens tokens = random_tokens(layer, 1, 300, random);
  for (const Storage key : kStorages) {
    for (const Storage value : kStorages) {
      layer.storage = {key, value};
      EXPECT_LT(relative_error(layer, {}, tokens, run(layer, tokens), 236),
                std::hypot(accuracy(key), accuracy(value)) / std::sqrt(2.0));
    }
  }
}

}  // namespace
}  // namespace sinkwell::test
