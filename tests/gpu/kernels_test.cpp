// Each compiled kernel, and each way in which it reads a page.
#include <algorithm>
#include <cmath>

#include "driver.h"
#include "on_device.h"
#include "reference.h"

namespace sinkwell::test {
namespace {

struct Shape {
  Index head_dim;
  Index value_dim;
  StoragePair storage;
  bool values_in_keys = false;
};

Layer layer_of(const Shape& shape) {
  return {.kv_heads = 1,
          .head_dim = shape.head_dim,
          .value_dim = shape.value_dim,
          .values_in_keys = shape.values_in_keys,
          .storage = shape.storage};
}

class EachKernel : public testing::TestWithParam<Shape> {
 protected:
  std::mt19937 random{7};
  Layer layer = layer_of(GetParam());
};

INSTANTIATE_TEST_SUITE_P(
    Gpu, EachKernel,
    testing::Values(Shape{64, 64, Storage::f16}, Shape{128, 128, Storage::bf16},
                    Shape{256, 256, Storage::f16}, Shape{128, 128, Storage::f32},
                    Shape{128, 128, Storage::int8}, Shape{256, 256, Storage::fp8},
                    Shape{64, 64, Storage::int4}, Shape{72, 72, Storage::bf16},
                    Shape{72, 200, Storage::int8}, Shape{192, 128, Storage::bf16},
                    Shape{96, 96, {Storage::f16, Storage::int4}},
                    Shape{80, 64, {Storage::int8, Storage::f16}},
                    Shape{64, 136, {Storage::bf16, Storage::f32}},
                    Shape{40, 40, {Storage::f32, Storage::fp8}}, Shape{512, 512, Storage::bf16},
                    Shape{576, 512, Storage::bf16, true}, Shape{576, 512, Storage::fp8, true}));

// The sink tokens are a segment, so decoding merges in a kernel of its own, and the prompt does
// not.
TEST_P(EachKernel, StreamsWithinTheDocumentedBoundAndDecodesToTheSameBits) {
  layer.kv_heads = layer.head_dim > 128 ? 1 : 2;
  layer.window = 40;
  layer.sink_tokens = 3;
  layer.rope = Rope{.interleaved = layer.head_dim == 128};
  layer.streaming = true;
  const Tokens tokens = random_tokens(layer, 6, 90, random);
  const Options options{.softcap = 20, .sinks = {0, 1, 2, 3, -1, -HUGE_VALF}};
  const Results whole = run(layer, tokens, 90, options);
  EXPECT_LT(relative_error(layer, options, tokens, whole, 80),
            std::max(accuracy(layer.storage.key), accuracy(layer.storage.value)));

  Cache cache({layer}, {.device = tested_device()});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, std::span(tokens).first(87), 50, options);
  EXPECT_TRUE(same_bits(feed(cache, sequence, std::span(tokens).last(3), 1, options),
                        std::span(whole).last(3)));
}

TEST_P(EachKernel, AValueThatIsNotFiniteSpoilsOnlyItsChannelAndTheRowsThatSeeIt) {
  layer.values_in_keys = false;
  const Tokens clean = random_tokens(layer, 1, 40, random);
  Tokens tokens = clean;
  const Index channel = value_size(layer) - 3;
  tokens[20].value[channel] = HUGE_VALF;
  const Results expected = run(layer, clean);
  const Results found = run(layer, tokens);
  EXPECT_TRUE(same_bits(std::span(found).first(20), std::span(expected).first(20)));
  EXPECT_TRUE(std::isnan(found[20].out[channel]) && std::isnan(found[39].out[channel]));
  if (is_float(layer.storage.value)) {
    EXPECT_EQ(found[39].out[channel + 1], expected[39].out[channel + 1]);
  }
  EXPECT_TRUE(same_bits(found, run(layer, tokens, 32)));
}

TEST(GpuKernels, MeetsTheDocumentedBoundOn2048Keys) {
  std::mt19937 random(2);
  for (const Storage storage : kStorages) {
    const Layer layer{.kv_heads = 1, .head_dim = 128, .storage = storage};
    const Tokens tokens = random_tokens(layer, 1, 2048, random);
    EXPECT_LT(relative_error(layer, {}, tokens, run(layer, tokens), 2016), accuracy(storage));
  }
}

TEST(GpuKernels, FollowsLogitsThatClimbOrFallSteeply) {
  std::mt19937 random(3);
  const Layer small{.kv_heads = 1, .head_dim = 64, .storage = Storage::f16};
  Tokens tokens = random_tokens(small, 2, 200, random);
  for (Index p = 0; p < 200; ++p) {
    std::ranges::fill(tokens[p].query, 0);
    tokens[p].query[0] = 1;
    tokens[p].query[64] = -1;
    tokens[p].key[0] = static_cast<float>(p);
  }
  const Options options{.scale = 0.75};
  EXPECT_LT(relative_error(small, options, tokens, run(small, tokens, 200, options), 0), 1e-3);
}

TEST(GpuKernels, TakeEveryHeadSizeUpToTheLargestAndRefuseALargerOne) {
  std::mt19937 random(5);
  for (Index dim = 8; dim <= 768; dim += dim < 256 ? 8 : 256) {
    const Layer layer{.kv_heads = 1, .head_dim = dim, .storage = kStorages.at(dim / 8 % 6)};
    const Tokens tokens = random_tokens(layer, 2, 7, random);
    EXPECT_LT(relative_error(layer, {}, tokens, run(layer, tokens), 0), accuracy(layer.storage.key))
        << dim;
  }
  EXPECT_TRUE(refuses<ArgumentError>("head_dim is 776, but on ", [] {
    return Cache({Layer{.kv_heads = 1, .head_dim = 776}}, {.device = tested_device()});
  }));
}

// Values of 512 are two slices, each of which reads all of the query.
TEST(GpuKernels, WriteWideValuesOverTheirQuery) {
  std::mt19937 random(6);
  const Layer layer{.kv_heads = 1, .head_dim = 512, .storage = Storage::f32};
  const Tokens tokens = random_tokens(layer, 1, 2, random);
  Cache cache({layer}, {.device = tested_device()});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, std::span(tokens).first(1));
  OnDevice device;
  const auto row = [&](const std::vector<float>& floats) {
    return Tensor::dense(device.copy_of(floats), DType::f32, {1, 1, 512});
  };
  const Tensor both = row(tokens[1].query);
  Step step = cache.step({{sequence, 1}});
  attention({.step = step,
             .query = both,
             .key = row(tokens[1].key),
             .value = row(tokens[1].value),
             .out = both,
             .stream = device.stream()});
  EXPECT_EQ(device.read(static_cast<float*>(both.data), 512), run(layer, tokens)[1].out);
}

}  // namespace
}  // namespace sinkwell::test
