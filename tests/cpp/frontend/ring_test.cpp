#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <thread>
#include <vector>

#include "dice.h"
#include "driver.h"

namespace sinkwell::test {
namespace {

/// A ring in memory that starts out as NaNs.
struct Program {
  Program(const Layer& spec, const RingOptions& options)
      : layer(spec), ring(spec, options), buffer(ring.bytes(), std::byte{0xff}), memory(buffer) {}

  [[nodiscard]] Results at(Index position, std::span<const Token> tokens,
                           const Options& options = {}) const {
    return attend(ring, {.memory = memory, .position = position, .threads = threads}, layer, tokens,
                  options);
  }

  /// The mean position that the last of `count` tokens sees.
  [[nodiscard]] float probe(Index position, Index count) const {
    return at(position, probe_tokens(layer, position, count)).back().out[0];
  }

  /// To the very end of a new buffer, where a sanitizer sees any access beyond it.
  void move_memory(Index skew) {
    std::vector<std::byte> other(skew + ring.bytes());
    std::ranges::copy(memory, other.begin() + skew);
    buffer = std::move(other);
    memory = std::span(buffer).subspan(skew);
  }

  Layer layer;
  Ring ring;
  std::vector<std::byte> buffer;
  std::span<std::byte> memory;
  Threads threads;
};

Layer small_window() {
  return {.kv_heads = 1, .head_dim = 4, .window = 4, .sink_tokens = 2, .storage = Storage::f32};
}

// Release 0.1.0 gave a token's head 64 codes and a scale, for its key and for its value.
TEST(Ring, TheMemoryThatAnOlderExportGaveQuantisedKeysIsEnough) {
  const Layer layer{.kv_heads = 1, .head_dim = 64, .storage = Storage::int8};
  Program program(layer, {.max_forward = 64, .max_length = 128});
  const Index older = 128 + 128 * 2 * (64 + 4);
  EXPECT_EQ(program.ring.bytes(), older + Index{128} * 2 * 4);
  program.memory = program.memory.last(older);
  EXPECT_NEAR(program.probe(0, 64), 31.5, 0.3);
  EXPECT_NEAR(program.probe(64, 64), 63.5, 0.6);
  program.memory = program.memory.last(older - 1);
  EXPECT_TRUE(refuses<ArgumentError>("memory has", [&] { return program.probe(0, 1); }));
}

void on_new_threads(int workers, const std::function<void(int)>& work) {
  std::vector<std::thread> threads;
  threads.reserve(workers);
  for (int worker = 0; worker < workers; ++worker) threads.emplace_back(work, worker);
  for (std::thread& thread : threads) thread.join();
}

class RandomRing : public testing::TestWithParam<int> {};

TEST_P(RandomRing, GivesTheBitsOfACacheWhereverItsMemoryMoves) {
  Dice dice(GetParam());
  const Layer layer = random_layer(dice);
  const Index heads = layer.kv_heads * dice.between(1, 3);
  const Index most = dice.pick({1, 2, 7, 64, 65, 200});
  const Index reach = layer.window.value_or(layer.chunk.value_or(0));
  const Index length = dice.between(1, layer.sink_tokens + reach + 2 * most + 300);
  const Options options = random_options(dice, heads);
  const Tokens tokens = random_tokens(layer, heads, length, dice.engine());

  RingOptions limits{.max_forward = most};
  if (reach == 0 || dice.one_in(3)) limits.max_length = length;
  Program program(layer, limits);
  if (dice.one_in(3)) program.threads = {.count = 3, .pool = on_new_threads};
  Results results;
  while (std::ssize(results) < length) {
    const Index position = std::ssize(results);
    const Index count = std::min(dice.one_in(2) ? most : dice.between(1, most), length - position);
    if (dice.one_in(10)) program.move_memory(dice.between(0, 63));
    std::ranges::move(program.at(position, std::span(tokens).subspan(position, count), options),
                      std::back_inserter(results));
  }
  EXPECT_TRUE(same_bits(results, run(layer, tokens, length, options)));
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomRing, seeds(60));

TEST(Ring, NoChunkOverwritesLiveKeys) {
  for (const Index chunk : {1, 3, 4, 5, 9, 21, 61, 62, 63, 125}) {
    const Program program(small_window(), {.max_forward = chunk});
    for (Index first = 0; first < 600; first += chunk) {
      const Results results = program.at(first, probe_tokens(program.layer, first, chunk));
      for (Index p = std::max<Index>(first, 5); p < first + chunk; ++p) {
        // (0 + 1 + p - 3 + ... + p) / 6, which is 35/6 for row 10 and 12.5 for row 20.
        ASSERT_FLOAT_EQ(results[p - first].out[0], static_cast<float>(4 * p - 5) / 6) << chunk;
      }
    }
  }
}

TEST(Ring, PositionZeroForgetsEvenNans) {
  const Program program(small_window(), {.max_forward = 200});
  static_cast<void>(program.at(0, constant_tokens(program.layer, 200, kNan, kNan)));
  EXPECT_FLOAT_EQ(program.probe(0, 3), 1);
  EXPECT_FLOAT_EQ(program.probe(3, 18), 12.5);
}

TEST(Ring, ItsSizeFollowsFromTheLayoutAlone) {
  // A page of 64 tokens has 3 heads x 2 x 64 x 2 bytes for each. One is for the sink tokens, and
  // 1,020 + 128 - 1 tokens that start anywhere in a page lie in at most 19.
  const Layer layer{.kv_heads = 3, .head_dim = 64, .window = 1020, .sink_tokens = 4};
  EXPECT_EQ(Ring(layer, {.max_forward = 128}).bytes(), 128 + 20 * 64 * 768);
  EXPECT_EQ(Ring(layer, {.max_forward = 128, .max_length = 68}).bytes(), 128 + 2 * 64 * 768);
}

TEST(Ring, ARefusedCallChangesNothing) {
  Program program(small_window(), {.max_forward = 10, .max_length = 21});
  EXPECT_TRUE(refuses<StateError>("holds no sequence", [&] { return program.probe(5, 1); }));
  static_cast<void>(program.probe(0, 10));
  static_cast<void>(program.probe(10, 5));
  program.move_memory(7);
  const std::vector<std::byte> before = program.buffer;
  const Tokens one = probe_tokens(program.layer, 0, 1);

  EXPECT_TRUE(refuses<StateError>("Go on at 15", [&] { return program.probe(16, 1); }));
  EXPECT_TRUE(refuses<StateError>("Go on at 15", [&] { return program.probe(14, 1); }));
  EXPECT_TRUE(refuses<ArgumentError>("position is -1", [&] { return program.probe(-1, 1); }));
  EXPECT_TRUE(refuses<ArgumentError>("max_forward is 10", [&] { return program.probe(0, 11); }));
  EXPECT_TRUE(refuses<ArgumentError>("max_length is 21", [&] { return program.probe(15, 7); }));
  EXPECT_TRUE(
      refuses<ArgumentError>("softcap", [&] { return program.at(0, one, {.softcap = -1}); }));
  const auto with = [&](const Ring& ring, const Ring::AttentionArgs& place) {
    return [&, place] { return attend(ring, place, program.layer, one); };
  };
  EXPECT_TRUE(refuses<ArgumentError>("this ring needs",
                                     with(program.ring, {.memory = program.memory.subspan(1)})));
  EXPECT_TRUE(refuses<ArgumentError>(
      "count is 0", with(program.ring, {.memory = program.memory, .threads = {0}})));
  Layer narrower = program.layer;
  narrower.window = 3;
  const Ring other(narrower, {.max_forward = 10, .max_length = 21});
  EXPECT_TRUE(refuses<StateError>("holds no sequence",
                                  with(other, {.memory = program.memory, .position = 15})));

  EXPECT_TRUE(program.buffer == before);
  EXPECT_FLOAT_EQ(program.probe(15, 6), 12.5);
}

TEST(Ring, RefusesALayoutWithoutABound) {
  const Layer full{.kv_heads = kMaxKvHeads, .head_dim = kMaxHeadDim};
  EXPECT_TRUE(refuses<ArgumentError>("Give a max_length", [&] { return Ring(full, {1}); }));
  EXPECT_TRUE(refuses<ArgumentError>("2^63", [&] { return Ring(full, {1, kMaxLength}); }));
  EXPECT_TRUE(refuses<ArgumentError>("max_forward is 0", [&] { return Ring(small_window(), {}); }));
}

TEST(Ring, ALayerThatSharesReadsWhatItsOwnerHasJustStored) {
  const Program owner(small_window(), {.max_forward = 20});
  Layer layer = owner.layer;
  layer.shares = 0;
  const Ring reader(layer, {.max_forward = 20});
  const auto read = [&](Index position, Index count) {
    const Tokens queries = constant_tokens(layer, count, 0, kNan);
    return attend(reader, {.memory = owner.memory, .position = position}, layer, queries)
        .back()
        .out[0];
  };
  static_cast<void>(owner.probe(0, 3));
  EXPECT_FLOAT_EQ(read(0, 3), 1);
  EXPECT_TRUE(refuses<StateError>("Attend that layer first", [&] { return read(3, 18); }));
  static_cast<void>(owner.probe(3, 18));
  EXPECT_FLOAT_EQ(read(3, 18), 12.5);
}

}  // namespace
}  // namespace sinkwell::test
