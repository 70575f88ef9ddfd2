#include "driver.h"

namespace sinkwell::test {
namespace {

// 64 tokens x 2 heads x (16 + 16) channels x 2 bytes.
constexpr Index kBf16Page = 8192;

Layer in_bf16() { return {.kv_heads = 2, .head_dim = 16}; }

TEST(Memory, ARingStaysWithinThreePagesOfWhatItHolds) {
  Layer layer = in_bf16();
  layer.sink_tokens = 4;
  layer.window = 100;
  Cache cache({layer}, {.rewind = 24});
  Sequence sequence = cache.new_sequence();
  for (Index chunk = 1; chunk < 150; ++chunk) {
    feed(cache, sequence, constant_tokens(layer, chunk, 0, 0));
    ASSERT_LE(cache.bytes_in_use(), (2 + 3) * kBf16Page);
  }
}

TEST(Memory, ForksSharePagesUntilTheyWrite) {
  Cache cache({in_bf16()});
  Sequence parent = cache.new_sequence();
  feed(cache, parent, constant_tokens(in_bf16(), 200, 0, 0));
  Sequence child = parent.fork();
  EXPECT_EQ(cache.bytes_in_use(), 4 * kBf16Page);
  feed(cache, child, constant_tokens(in_bf16(), 1, 0, 0));
  EXPECT_EQ(cache.bytes_in_use(), 5 * kBf16Page);
  parent.free();
  EXPECT_EQ(cache.bytes_in_use(), 4 * kBf16Page);
  child.rewind(137);
  EXPECT_EQ(cache.bytes_in_use(), kBf16Page);
}

TEST(Memory, SharedLayersAndValuesInKeysAreStoredOnce) {
  Layer sharing = in_bf16();
  sharing.shares = 0;
  Layer latent = in_bf16();
  latent.values_in_keys = true;
  Cache cache({in_bf16(), sharing, std::nullopt, latent});
  Sequence sequence = cache.new_sequence();
  EXPECT_EQ(cache.bytes_needed({{sequence, 64}}), kBf16Page + kBf16Page / 2);
}

TEST(Memory, AStepBeyondMaxBytesIsRefusedWholeWithItsShortfall) {
  Cache cache({in_bf16()}, {.max_bytes = 3 * kBf16Page + 100});
  Sequence a = cache.new_sequence();
  Sequence b = cache.new_sequence();
  try {
    static_cast<void>(cache.step({{a, 1}, {b, 129}}));
    ADD_FAILURE() << "four pages fitted into three";
  } catch (const CapacityError& error) {
    EXPECT_EQ(error.shortfall(), kBf16Page - 100);
  }
  EXPECT_EQ(cache.bytes_in_use(), 0);
  const Step step = cache.step({{a, 1}, {b, 128}});
  EXPECT_EQ(cache.bytes_available(), 100);
}

TEST(Memory, StepsThatNoMachineCouldHoldAreRefusedWithoutTrying) {
  Cache cache({in_bf16(), Layer{.kv_heads = kMaxKvHeads, .head_dim = kMaxHeadDim}});
  Sequence sequence = cache.new_sequence();
  const auto step = [&](Index tokens) { return cache.step({{sequence, tokens}}); };
  EXPECT_TRUE(refuses<CapacityError>("device's memory", [&] { return step(kMaxLength); }));
  EXPECT_TRUE(refuses<ArgumentError>("2^40", [&] { return step(kMaxLength + 1); }));
  EXPECT_EQ(cache.bytes_available(), std::nullopt);
}

}  // namespace
}  // namespace sinkwell::test
