// What a cache on CUDA must do beyond the cases that it shares with the CPU.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "caller_tensor.h"
#include "driver.h"
#include "on_device.h"
#include "reference.h"

namespace sinkwell::test {
namespace {

const CacheOptions kOnCuda{.device = Device::cuda};
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it allocates nothing
const Layer kSmall{.kv_heads = 1, .head_dim = 64, .storage = Storage::f16};

class EachKernel : public testing::TestWithParam<std::tuple<Index, Storage>> {
 protected:
  std::mt19937 random{7};
  Layer layer{
      .kv_heads = 1, .head_dim = std::get<0>(GetParam()), .storage = std::get<1>(GetParam())};
};

INSTANTIATE_TEST_SUITE_P(Cuda, EachKernel,
                         testing::Combine(testing::Values(64, 128, 256),
                                          testing::ValuesIn(tested_storages())));

// The sink tokens are a segment, so decoding merges in a kernel of its own, and the prompt does
// not.
TEST_P(EachKernel, StreamsWithinTheDocumentedBoundAndDecodesToTheSameBits) {
  layer.kv_heads = 2;
  layer.window = 40;
  layer.sink_tokens = 3;
  layer.rope = Rope{.interleaved = layer.head_dim == 128};
  layer.streaming = true;
  const Tokens tokens = random_tokens(layer, 6, 90, random);
  const Options options{.softcap = 20, .sinks = {0, 1, 2, 3, -1, -HUGE_VALF}};
  const Results whole = run(layer, tokens, 90, options);
  EXPECT_LT(relative_error(layer, options, tokens, whole, 80), accuracy(layer.storage.key));

  Cache cache({layer}, kOnCuda);
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, std::span(tokens).first(87), 50, options);
  EXPECT_TRUE(same_bits(feed(cache, sequence, std::span(tokens).last(3), 1, options),
                        std::span(whole).last(3)));
}

TEST_P(EachKernel, AValueThatIsNotFiniteSpoilsOnlyItsChannelAndTheRowsThatSeeIt) {
  const Tokens clean = random_tokens(layer, 1, 40, random);
  Tokens tokens = clean;
  const Index channel = layer.head_dim - 3;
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

TEST(CudaCache, MeetsTheDocumentedBoundOn2048Keys) {
  std::mt19937 random(2);
  for (const Storage storage : tested_storages()) {
    const Layer layer{.kv_heads = 1, .head_dim = 128, .storage = storage};
    const Tokens tokens = random_tokens(layer, 1, 2048, random);
    EXPECT_LT(relative_error(layer, {}, tokens, run(layer, tokens), 2016), accuracy(storage));
  }
}

TEST(CudaCache, FollowsLogitsThatClimbOrFallSteeply) {
  std::mt19937 random(3);
  Tokens tokens = random_tokens(kSmall, 2, 200, random);
  for (Index p = 0; p < 200; ++p) {
    std::ranges::fill(tokens[p].query, 0);
    tokens[p].query[0] = 1;
    tokens[p].query[64] = -1;
    tokens[p].key[0] = static_cast<float>(p);
  }
  const Options options{.scale = 0.75};
  EXPECT_LT(relative_error(kSmall, options, tokens, run(kSmall, tokens, 200, options), 0), 1e-3);
}

// With a window of 1, the output is the token's own value.
TEST(CudaCache, TakesEveryDtypeWithAnyStridesAndWritesOverTheQuery) {
  Layer layer = kSmall;
  layer.window = 1;
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    for (const auto& [order, gap] :
         {std::pair{std::array{3, 2, 1, 0}, 0}, {{3, 1, 2, 0}, 1}, {{1, 2, 3, 0}, 3}}) {
      CallerPages host(dtype, {1, 5, 1, 64}, order, gap);
      for (int i = 0; i < 5 * 64; ++i)
        host.set(i / 64, i % 64, encode(dtype, static_cast<float>(i % 251 - 99)));
      CallerPages result(dtype, {1, 5, 1, 64}, order, gap);
      for (int i = 0; i < 5 * 64; ++i) result.set(i / 64, i % 64, encode(dtype, 0.25));
      OnDevice device;
      const auto strides = host.view().strides;
      const Tensor in{
          device.copy_of(host.bytes()), dtype, {5, 1, 64}, {strides[1], strides[2], strides[3]}};
      Tensor query = in;
      query.data = device.copy_of(result.bytes());
      Cache cache({layer}, kOnCuda);
      Sequence sequence = cache.new_sequence();
      Step step = cache.step({{sequence, 5}});
      attention({.step = step,
                 .query = query,
                 .key = in,
                 .value = in,
                 .out = query,
                 .stream = device.stream()});
      EXPECT_TRUE(device.read(static_cast<std::byte*>(query.data), std::ssize(host.bytes())) ==
                  host.bytes());
    }
  }
}

TEST(CudaCache, APageIsUsedAgainOnlyAfterTheWorkOfAnotherStream) {
  Cache cache({kSmall}, kOnCuda);
  const auto queue = [&](OnDevice& device, Sequence& sequence, Index count, float value) {
    const std::vector<float> zeros(count * 64);
    std::vector<float> values(count * 64, value);
    const auto keys = ConstTensor::dense(zeros.data(), DType::f32, {count, 1, 64});
    const auto both = Tensor::dense(values.data(), DType::f32, {count, 1, 64});
    Step step = cache.step({{sequence, count}});
    const AttentionArgs args =
        device.moved({.step = step, .query = keys, .key = keys, .value = both, .out = both});
    attention(args);
    step.commit();
    return static_cast<const float*>(args.out.data);
  };
  OnDevice first;
  OnDevice second;
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, constant_tokens(kSmall, 3, 0, 1));
  const float* earlier = queue(first, sequence, 1, 5);
  sequence.free();
  sequence = cache.new_sequence();
  const float* later = queue(second, sequence, 4, 1000);
  EXPECT_EQ(second.read(later, 1)[0], 1000);
  EXPECT_EQ(first.read(earlier, 1)[0], 2);
}

// More copies than one launch takes, some of which read what others have written.
TEST(CudaCache, ALongPathIsKeptAndForkedBeforeAnyOfItsCopiesHasRun) {
  std::vector<Index> parents(150);
  std::iota(parents.begin(), parents.end(), -1);
  parents[1] = -1;
  std::vector<Index> path(149);
  std::iota(path.begin(), path.end(), 1);
  Cache cache({kSmall}, kOnCuda);
  Sequence sequence = cache.new_sequence();
  Step step = cache.step({{sequence, Tree(parents)}});
  attend(step, 0, probe_tokens(kSmall, -1, 150));
  step.accept(sequence, path);
  step.commit();
  Sequence child = sequence.fork();
  EXPECT_EQ(feed(cache, child, probe_tokens(kSmall, 149, 1))[0].out[63], 74.5);
}

TEST(CudaCache, AStepOfManySequencesGivesEachItsOwn) {
  Cache cache({kSmall}, kOnCuda);
  std::vector<Sequence> sequences;
  std::vector<StepEntry> entries;
  sequences.reserve(400);
  entries.reserve(400);
  for (int i = 0; i < 400; ++i) {
    entries.push_back({sequences.emplace_back(cache.new_sequence()), i % 40 == 39 ? 1 : 0});
  }
  Step step = cache.step(entries);
  const Results results = attend(step, 0, probe_tokens(kSmall, 0, 10));
  for (int i = 0; i < 10; ++i) EXPECT_EQ(results[i].out[0], i);
}

TEST(CudaCache, AFileGoesBetweenTheCpuAndTheDevice) {
  std::mt19937 random(4);
  const Layer layer{.kv_heads = 2, .head_dim = 64, .window = 70, .sink_tokens = 3};
  const Tokens tokens = random_tokens(layer, 2, 151, random);
  Cache cache({layer}, kOnCuda);
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, std::span(tokens).first(150));
  const std::vector<std::byte> saved = sequence.to_bytes();

  Cache on_cpu({layer});
  Sequence twin = on_cpu.new_sequence();
  for (const Token& token : std::span(tokens).first(150)) {
    const auto view = [](const std::vector<float>& heads) {
      return ConstTensor::dense(heads.data(), DType::f32, {1, 2, 64});
    };
    std::vector<float> out(128);
    Step step = on_cpu.step({{twin, 1}});
    attention({.step = step,
               .query = view(token.query),
               .key = view(token.key),
               .value = view(token.value),
               .out = Tensor::dense(out.data(), DType::f32, {1, 2, 64})});
    step.commit();
  }
  EXPECT_TRUE(saved == twin.to_bytes());
  Sequence loaded = cache.load(twin.to_bytes());
  EXPECT_TRUE(same_bits(feed(cache, loaded, std::span(tokens).last(1)),
                        feed(cache, sequence, std::span(tokens).last(1))));
}

TEST(CudaCache, WhatTheKernelsLackIsRefusedByName) {
  const auto is_refused = [](const char* words, const Layer& layer) {
    return refuses<ArgumentError>(words, [&] { return Cache({layer}, kOnCuda); });
  };
  EXPECT_TRUE(is_refused("head_dim is 96", {.kv_heads = 1, .head_dim = 96}));
  EXPECT_TRUE(is_refused("value_dim is 64", {.kv_heads = 1, .head_dim = 128, .value_dim = 64}));
  EXPECT_TRUE(
      is_refused("values_in_keys", {.kv_heads = 1, .head_dim = 64, .values_in_keys = true}));
  for (const StoragePair storage :
       {StoragePair(Storage::f32), {Storage::int8}, {Storage::fp8, Storage::bf16}}) {
    EXPECT_TRUE(is_refused("storage must", {.kv_heads = 1, .head_dim = 64, .storage = storage}));
  }
  EXPECT_TRUE(refuses<DeviceError>(
      "cuda:99", [] { return Cache({kSmall}, {.device = Device::cuda, .device_index = 99}); }));

  const Layer fp8{.kv_heads = 1, .head_dim = 64, .storage = Storage::fp8};
  Cache cache({fp8}, kOnCuda);
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(fp8, 0, 1));
  EXPECT_TRUE(refuses<DeviceError>("fp8 storage", [&] { return sequence.to_bytes(); }));
}

TEST(CudaCache, HostMemoryAndCaptureAreRefusedAndTheStepGoesOn) {
  Cache cache({kSmall}, kOnCuda);
  Sequence sequence = cache.new_sequence();
  Step step = cache.step({{sequence, 1}});
  std::vector<float> ones(64, 1);
  const auto host = Tensor::dense(ones.data(), DType::f32, {1, 1, 64});
  OnDevice device;
  const AttentionArgs good =
      device.moved({.step = step, .query = host, .key = host, .value = host, .out = host});
  AttentionArgs bad = good;
  bad.value = host;
  EXPECT_TRUE(refuses<DeviceError>("value is in the host's memory", [&] { attention(bad); }));

  device.wait();
  must(cudaStreamBeginCapture(device.stream(), cudaStreamCaptureModeGlobal));
  EXPECT_TRUE(refuses<StateError>("being captured", [&] { attention(good); }));
  cudaGraph_t graph = nullptr;
  must(cudaStreamEndCapture(device.stream(), &graph));
  must(cudaGraphDestroy(graph));

  attention(good);
  step.commit();
  EXPECT_EQ(device.read(static_cast<float*>(good.out.data), 64), ones);

  Cache on_cpu({kSmall});
  Sequence other = on_cpu.new_sequence();
  Step wrong = on_cpu.step({{other, 1}});
  EXPECT_TRUE(refuses<DeviceError>("the cache is on the cpu", [&] {
    attention({.step = wrong, .query = good.query, .stream = device.stream()});
  }));
}

}  // namespace
}  // namespace sinkwell::test
