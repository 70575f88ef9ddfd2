#include "driver.h"

namespace sinkwell::test {
namespace {

// 64 tokens x 2 heads x (16 + 16) channels x 2 bytes.
constexpr Index kPage = 8192;

Layer full() { return {.kv_heads = 2, .head_dim = 16}; }

TEST(Memory, ARingStaysWithinThreePagesOfWhatItHolds) {
  Layer layer = full();
  layer.sink_tokens = 4;
  layer.window = 100;
  Cache cache({layer}, {.rewind = 24});
  Sequence sequence = cache.new_sequence();
  for (Index chunk = 1; chunk < 150; ++chunk) {
    feed(cache, sequence, constant_tokens(layer, chunk, 0, 0));
    ASSERT_LE(cache.bytes_in_use(), (2 + 3) * kPage);
  }
}

TEST(Memory, ForksSharePagesUntilTheyWrite) {
  Cache cache({full()});
  Sequence parent = cache.new_sequence();
  feed(cache, parent, constant_tokens(full(), 200, 0, 0));
  Sequence child = parent.fork();
  EXPECT_EQ(cache.bytes_in_use(), 4 * kPage);
  feed(cache, child, constant_tokens(full(), 1, 0, 0));
  EXPECT_EQ(cache.bytes_in_use(), 5 * kPage);
  parent.free();
  EXPECT_EQ(cache.bytes_in_use(), 4 * kPage);
  child.rewind(137);
  EXPECT_EQ(cache.bytes_in_use(), kPage);
}

TEST(Memory, SharedLayersAndValuesInKeysAreStoredOnce) {
  Layer sharing = full();
  sharing.shares = 0;
  Layer latent = full();
  latent.values_in_keys = true;
  Cache cache({full(), sharing, std::nullopt, latent});
  Sequence sequence = cache.new_sequence();
  EXPECT_EQ(cache.bytes_needed({{sequence, 64}}), kPage + kPage / 2);
}

TEST(Memory, AStepBeyondMaxBytesIsRefusedWholeWithItsShortfall) {
  Cache cache({full()}, {.max_bytes = 3 * kPage + 100});
  Sequence a = cache.new_sequence();
  Sequence b = cache.new_sequence();
  try {
    static_cast<void>(cache.step({{a, 1}, {b, 129}}));
    ADD_FAILURE() << "four pages fitted into three";
  } catch (const CapacityError& error) {
    EXPECT_EQ(error.shortfall(), kPage - 100);
  }
  EXPECT_EQ(cache.bytes_in_use(), 0);
  const Step step = cache.step({{a, 1}, {b, 128}});
  EXPECT_EQ(cache.bytes_available(), 100);
}

TEST(Memory, StepsThatNoMachineCouldHoldAreRefusedWithoutTrying) {
  Cache cache({full(), Layer{.kv_heads = kMaxKvHeads, .head_dim = kMaxHeadDim}});
  Sequence sequence = cache.new_sequence();
  const auto step = [&](Index tokens) { return cache.step({{sequence, tokens}}); };
  EXPECT_TRUE(refuses<CapacityError>("device's memory", [&] { return step(kMaxLength); }));
  EXPECT_TRUE(refuses<ArgumentError>("2^40", [&] { return step(kMaxLength + 1); }));
  EXPECT_EQ(cache.bytes_available(), std::nullopt);
}

}  // namespace
}  // namespace sinkwell::test
