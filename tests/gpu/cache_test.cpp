// What a cache on a GPU must do beyond the cases that it shares with the CPU.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "caller_tensor.h"
#include "driver.h"
#include "on_device.h"
#include "reference.h"

namespace sinkwell::test {
namespace {

CacheOptions on_gpu() { return {.device = tested_device()}; }
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it allocates nothing
const Layer kSmall{.kv_heads = 1, .head_dim = 64, .storage = Storage::f16};

TEST(GpuCache, RefusesByNameWhatOnlyTheCpuHas) {
  const Layer recalling{.kv_heads = 1, .head_dim = 64, .window = 8, .recall = 16};
  EXPECT_TRUE(
      refuses<ArgumentError>("has no recall", [&] { return Cache({recalling}, on_gpu()); }));
  EXPECT_TRUE(refuses<ArgumentError>("page_folder is given", [&] {
    return Cache({kSmall}, {.device = tested_device(), .page_folder = "."});
  }));
}

// With a window of 1, the output is the token's own value.
TEST(GpuCache, TakesEveryDtypeWithAnyStridesAndWritesOverTheQuery) {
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
      Cache cache({layer}, on_gpu());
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

TEST(GpuCache, APageIsUsedAgainOnlyAfterTheWorkOfAnotherStream) {
  Cache cache({kSmall}, on_gpu());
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
TEST(GpuCache, ALongPathIsKeptAndForkedBeforeAnyOfItsCopiesHasRun) {
  std::vector<Index> parents(150);
  std::iota(parents.begin(), parents.end(), -1);
  parents[1] = -1;
  std::vector<Index> path(149);
  std::iota(path.begin(), path.end(), 1);
  Cache cache({kSmall}, on_gpu());
  Sequence sequence = cache.new_sequence();
  Step step = cache.step({{sequence, Tree(parents)}});
  attend(step, 0, probe_tokens(kSmall, -1, 150));
  step.accept(sequence, path);
  step.commit();
  Sequence child = sequence.fork();
  EXPECT_EQ(feed(cache, child, probe_tokens(kSmall, 149, 1))[0].out[63], 74.5);
}

TEST(GpuCache, AStepOfManySequencesGivesEachItsOwn) {
  Cache cache({kSmall}, on_gpu());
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

/// `feed`, whatever the tested device is.
Results feed_on_cpu(Cache& cache, Sequence& sequence, const Layer& layer,
                    std::span<const Token> tokens) {
  Results results;
  for (const Token& token : tokens) {
    const auto view = [](const std::vector<float>& heads) {
      return ConstTensor::dense(heads.data(), DType::f32, {1, 2, std::ssize(heads) / 2});
    };
    std::vector<float>& out = results.emplace_back().out;
    out.resize(2 * value_size(layer));
    Step step = cache.step({{sequence, 1}});
    attention({.step = step,
               .query = view(token.query),
               .key = view(token.key),
               .value = layer.values_in_keys ? std::nullopt : std::optional(view(token.value)),
               .out = Tensor::dense(out.data(), DType::f32, {1, 2, value_size(layer)})});
    step.commit();
  }
  return results;
}

TEST(GpuCache, AFileOfAnyStorageGoesBetweenTheCpuAndTheDevice) {
  std::mt19937 random(4);
  for (std::size_t i = 0; i < 2 * kStorages.size(); ++i) {
    Layer layer{.kv_heads = 2,
                .head_dim = i < 6 ? 64 : 43,
                .window = 70,
                .sink_tokens = 3,
                .storage = kStorages.at(i % 6)};
    if (i >= 6) layer.value_dim = 21;
    layer.values_in_keys = i >= 10;
    SCOPED_TRACE(i);
    const Tokens tokens = random_tokens(layer, 2, 84, random);
    const auto prompt = std::span(tokens).first(80);
    const auto rest = std::span(tokens).last(4);
    Cache cache({layer}, on_gpu());
    Cache on_cpu({layer});
    Sequence sequence = cache.new_sequence();
    Sequence twin = on_cpu.new_sequence();
    Results results = feed(cache, sequence, prompt);
    feed_on_cpu(on_cpu, twin, layer, prompt);
    // Two devices may round a mixed head differently.
    if (is_float(layer.storage.key)) {
      EXPECT_TRUE(sequence.to_bytes() == twin.to_bytes());
    }
    Sequence there = on_cpu.load(sequence.to_bytes());
    Sequence back = cache.load(there.to_bytes());
    Sequence here = cache.load(twin.to_bytes());
    EXPECT_TRUE(here.to_bytes() == twin.to_bytes());
    EXPECT_TRUE(same_bits(feed(cache, back, rest), feed(cache, sequence, rest)));
    for (const Results& later :
         {feed(cache, here, rest), feed_on_cpu(on_cpu, there, layer, rest)}) {
      results.resize(80);
      results.insert(results.end(), later.begin(), later.end());
      EXPECT_LT(relative_error(layer, {}, tokens, results, 80), accuracy(layer.storage.key));
    }
  }
}

TEST(GpuCache, AMissingDeviceIsRefusedByName) {
  EXPECT_TRUE(refuses<DeviceError>(":99, but there are", [] {
    return Cache({kSmall}, {.device = tested_device(), .device_index = 99});
  }));
}

TEST(GpuCache, HostMemoryAndCaptureAreRefusedAndTheStepGoesOn) {
  Cache cache({kSmall}, on_gpu());
  Sequence sequence = cache.new_sequence();
  Step step = cache.step({{sequence, 1}});
  std::vector<float> ones(64, 1);
  const auto host = Tensor::dense(ones.data(), DType::f32, {1, 1, 64});
  OnDevice device;
  const AttentionArgs good =
      device.moved({.step = step, .query = host, .key = host, .value = host, .out = host});
  AttentionArgs bad = good;
  bad.value = host;
  if (!reads_host_memory()) {
    EXPECT_TRUE(refuses<DeviceError>("value is in the host's memory", [&] { attention(bad); }));
  }
  if (has_graphs()) {
    device.capture(
        [&] { EXPECT_TRUE(refuses<StateError>("being captured", [&] { attention(good); })); });
  } else {
    EXPECT_TRUE(refuses<DeviceError>("has no graphs", [&] { return step.record(); }));
  }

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
