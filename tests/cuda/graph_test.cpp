// Steps that are captured once and replayed.
#include <algorithm>
#include <iterator>
#include <memory>
#include <stdexcept>

#include "driver.h"
#include "on_device.h"
#include "sinkwell/c.h"

namespace sinkwell::test {
namespace {

constexpr Index kHeads = 2;
constexpr Index kRows = 4;

/// A windowed layer, one that shares it, and a quantised one that sees everything.
std::vector<std::optional<Layer>> model() {
  const Layer ring{.kv_heads = 1,
                   .head_dim = 64,
                   .window = 70,
                   .sink_tokens = 2,
                   .rope = Rope{},
                   .streaming = true};
  Layer sharing = ring;
  sharing.shares = 0;
  return {ring, sharing, Layer{.kv_heads = 1, .head_dim = 64, .storage = Storage::int8}};
}

/// A graph of every layer for up to two sequences and four tokens, and a cache that uses none.
class CudaGraph : public testing::Test {
 protected:
  void SetUp() override {
    Sequence one = cache.new_sequence();
    Sequence two = cache.new_sequence();
    Step step = cache.step({{one, 2}, {two, 2}});
    recording = std::make_unique<Recording>(step.record());
    launch = device.capture([&] {
      for (Index layer = 0; layer < 3; ++layer) attention(call(step, layer));
    });
  }

  Tensor rows(Index heads) {
    return Tensor::dense(device.copy_of(std::vector(kRows * heads * 64, kNan)), DType::f32,
                         {kRows, heads, 64});
  }

  AttentionArgs call(Step& step, Index layer) {
    const auto unless_shared = [&](const Tensor& tensor) {
      return layer == 1 ? std::nullopt : std::optional<ConstTensor>(tensor);
    };
    return {.step = step,
            .layer = layer,
            .query = query,
            .key = unless_shared(key),
            .value = unless_shared(value),
            .out = outs.at(layer),
            .stream = device.stream()};
  }

  void replay(Step& step) { step.replay(*recording, launch, device.stream()); }

  /// Gives the same new tokens to a replayed step and to a plain one.
  void expect_same_bits(Step& replayed, Step& plain) {
    const Tokens tokens =
        random_tokens(replayed.layer(0), kHeads, std::ssize(replayed.positions()), random);
    for (Index i = 0; const Token& token : tokens) {
      device.write(static_cast<float*>(query.data) + i * kHeads * 64,
                   std::as_bytes(std::span(token.query)));
      device.write(static_cast<float*>(key.data) + i * 64, std::as_bytes(std::span(token.key)));
      device.write(static_cast<float*>(value.data) + i++ * 64,
                   std::as_bytes(std::span(token.value)));
    }
    replay(replayed);
    for (Index layer = 0; layer < 3; ++layer) {
      std::vector<float> expected;
      for (const auto& row : attend(plain, layer, tokens))
        expected.insert(expected.end(), row.out.begin(), row.out.end());
      EXPECT_EQ(device.read(static_cast<float*>(outs.at(layer).data), std::ssize(expected)),
                expected)
          << layer;
    }
  }

  /// A sequence in each cache, with the same history, which the CPU has made.
  std::pair<Sequence, Sequence> pair_of(Index length) {
    Cache on_cpu(model());
    Sequence sequence = on_cpu.new_sequence();
    std::vector<float> floats(length * 64);
    std::ranges::generate(floats, [&] { return std::normal_distribution<float>()(random); });
    std::vector<float> out(floats.size());
    const auto all = ConstTensor::dense(floats.data(), DType::f32, {length, 1, 64});
    Step step = on_cpu.step({{sequence, length}});
    for (const Index layer : {0, 2}) {
      attention({.step = step,
                 .layer = layer,
                 .query = all,
                 .key = all,
                 .value = all,
                 .out = Tensor::dense(out.data(), DType::f32, all.shape)});
    }
    step.commit();
    return {cache.load(sequence.to_bytes()), other.load(sequence.to_bytes())};
  }

  std::mt19937 random{9};
  OnDevice device;
  Cache cache{model(), {.device = Device::cuda}};
  Cache other{model(), {.device = Device::cuda}};
  Tensor query = rows(kHeads);
  Tensor key = rows(1);
  Tensor value = rows(1);
  std::array<Tensor, 3> outs{rows(kHeads), rows(kHeads), rows(kHeads)};
  std::unique_ptr<Recording> recording;
  std::function<void()> launch;
};

TEST_F(CudaGraph, RefusesAStepWithSpans) {
  Sequence sequence = cache.new_sequence();
  Step step = cache.step({{sequence, 2, {{0, 2}}}});
  EXPECT_TRUE(refuses<ArgumentError>("replay: the step has spans", [&] { replay(step); }));
}

TEST_F(CudaGraph, MayStoreWithoutAttending) {
  auto [a, plain_a] = pair_of(63);
  const Tokens tokens = constant_tokens({.kv_heads = 1, .head_dim = 64}, kRows, 0.5, 2);
  device.write(key.data, std::as_bytes(std::span<const float>(std::vector(kRows * 64, 0.5F))));
  device.write(value.data, std::as_bytes(std::span<const float>(std::vector(kRows * 64, 2.0F))));
  Step replayed = cache.step({{a, kRows}});
  const Recording stores = replayed.record();
  const auto launch_stores = device.capture([&] {
    for (const Index layer : {0, 2}) {
      replayed.store({.layer = layer, .key = key, .value = value, .stream = device.stream()});
    }
  });
  replayed.replay(stores, launch_stores, device.stream());
  replayed.commit();
  feed(other, plain_a, tokens, kRows, {}, 3);
  EXPECT_TRUE(a.to_bytes() == plain_a.to_bytes());
}

TEST_F(CudaGraph, GivesTheBitsOfPlainStepsAsPagesComeAndGoAndSequencesChangePlaces) {
  auto [a, plain_a] = pair_of(190);
  auto [b, plain_b] = pair_of(0);
  for (const auto& [first, second] :
       {std::pair<Index, Index>{2, 2}, {1, 1}, {3, 1}, {0, 4}, {4, 0}, {1, 2}}) {
    const Sequence fork = a.fork();
    Step replayed = cache.step({{a, first}, {b, second}});
    Step plain = other.step({{plain_a, first}, {plain_b, second}});
    expect_same_bits(replayed, plain);
    replayed.commit();
    plain.commit();
    if (first == 3) cache.trim();
    std::swap(a, b);
    std::swap(plain_a, plain_b);
  }
  EXPECT_TRUE(a.to_bytes() == plain_a.to_bytes() && b.to_bytes() == plain_b.to_bytes());
}

TEST_F(CudaGraph, TakesOneSequenceOfSeveralSegmentsAndATree) {
  auto [a, plain_a] = pair_of(2046);
  Step replayed = cache.step({{a, Tree({-1, 0, 0, 2})}});
  Step plain = other.step({{plain_a, Tree({-1, 0, 0, 2})}});
  expect_same_bits(replayed, plain);
  replayed.accept(a, {0, 2, 3});
  plain.accept(plain_a, {0, 2, 3});
  replayed.commit();
  plain.commit();
  replayed = cache.step({{a, 1}});
  plain = other.step({{plain_a, 1}});
  expect_same_bits(replayed, plain);
}

TEST_F(CudaGraph, LaunchedByItselfItWritesNothingAndTheNextReplaySaysSo) {
  auto [a, plain_a] = pair_of(5);
  Step replayed = cache.step({{a, 1}});
  Step plain = other.step({{plain_a, 1}});
  expect_same_bits(replayed, plain);
  replayed.commit();
  const std::vector<std::byte> before = a.to_bytes();
  device.write(key.data, std::as_bytes(std::span<const float>(std::vector(64, 9.0F))));
  launch();
  device.wait();
  EXPECT_TRUE(a.to_bytes() == before);
  Step next = cache.step({{a, 1}});
  EXPECT_TRUE(refuses<ArgumentError>("launched by itself", [&] { replay(next); }));
  replay(next);
}

TEST_F(CudaGraph, ALaunchThatFailsLeavesTheLayersUnattended) {
  auto [a, plain_a] = pair_of(5);
  Step replayed = cache.step({{a, 1}});
  Step plain = other.step({{plain_a, 1}});
  const auto fail = [] { throw std::runtime_error("no launch"); };
  EXPECT_TRUE(refuses<std::runtime_error>(
      "no launch", [&] { replayed.replay(*recording, fail, device.stream()); }));
  EXPECT_TRUE(refuses<StateError>("layer 0 has not been attended", [&] { replayed.commit(); }));
  expect_same_bits(replayed, plain);
  EXPECT_TRUE(refuses<StateError>("replay: layer 0 has been attended", [&] { replay(replayed); }));
}

TEST_F(CudaGraph, AStepThatDoesNotFitIsRefused) {
  std::array sequences{cache.new_sequence(), cache.new_sequence(), cache.new_sequence()};
  const auto is_refused = [&](const char* words, Step step) {
    return refuses<ArgumentError>(words, [&] { replay(step); });
  };
  EXPECT_TRUE(is_refused("1 sequences and 5 tokens", cache.step({{sequences[0], 5}})));
  EXPECT_TRUE(is_refused("room for 2 and 4",
                         cache.step({{sequences[0], 1}, {sequences[1], 1}, {sequences[2], 1}})));
  Sequence stranger = other.new_sequence();
  EXPECT_TRUE(is_refused("another cache", other.step({{stranger, 1}})));
  Cache on_cpu(model());
  Sequence sequence = on_cpu.new_sequence();
  EXPECT_TRUE(
      refuses<DeviceError>("no graphs", [&] { return on_cpu.step({{sequence, 1}}).record(); }));
}

TEST_F(CudaGraph, ARecordingStepOnlyCapturesAndMayLeaveLayersToPlainCalls) {
  Sequence sequence = cache.new_sequence();
  Sequence second = cache.new_sequence();
  Step step = cache.step({{sequence, kRows}});
  recording = std::make_unique<Recording>(step.record());
  EXPECT_TRUE(refuses<StateError>("not being captured", [&] { attention(call(step, 0)); }));
  EXPECT_TRUE(refuses<StateError>("no layers", [&] { replay(step); }));
  launch = device.capture([&] {
    EXPECT_TRUE(refuses<StateError>("Attend that layer first", [&] { attention(call(step, 1)); }));
    attention(call(step, 0));
    EXPECT_TRUE(refuses<StateError>("already", [&] { attention(call(step, 0)); }));
    EXPECT_TRUE(refuses<StateError>("End the capture first", [&] { replay(step); }));
  });
  Step early = cache.step({{second, 1}});
  EXPECT_TRUE(refuses<StateError>("still recording", [&] { replay(early); }));

  const std::vector threes(kRows * kHeads * 64, 3.0F);
  for (const Tensor& tensor : {query, key, value}) {
    device.write(tensor.data, std::as_bytes(std::span(threes).first(kRows * tensor.shape[1] * 64)));
  }
  replay(step);
  attention(call(step, 1));
  EXPECT_TRUE(refuses<StateError>("layer 2 has not been attended", [&] { step.commit(); }));
  attention(call(step, 2));
  step.commit();
  for (const Index layer : {0, 1}) {
    EXPECT_NEAR(device.read(static_cast<float*>(outs.at(layer).data), kRows * kHeads * 64).back(),
                3, 1e-5);
  }
}

TEST_F(CudaGraph, IsRecordedAndReplayedFromC) {
  const sinkwell_layer layer{.size = sizeof layer, .kv_heads = 1, .head_dim = 64};
  const sinkwell_layer* layers = &layer;
  const sinkwell_cache_options options{.size = sizeof options, .device = SINKWELL_DEVICE_CUDA};
  sinkwell_cache* own = nullptr;
  sinkwell_step_entry entry{.tokens = kRows};
  sinkwell_step* step = nullptr;
  sinkwell_recording* made = nullptr;
  ASSERT_EQ(sinkwell_cache_new(&layers, 1, &options, &own), SINKWELL_OK);
  ASSERT_EQ(sinkwell_cache_new_sequence(own, &entry.sequence), SINKWELL_OK);
  ASSERT_EQ(sinkwell_cache_step(own, &entry, 1, &step), SINKWELL_OK);
  ASSERT_EQ(sinkwell_step_record(step, &made), SINKWELL_OK);
  const std::vector twos(kRows * 64, 2.0F);
  const sinkwell_const_tensor in{device.copy_of(twos), SINKWELL_DTYPE_F32, {kRows, 1, 64}, nullptr};
  const sinkwell_attention_args args{.size = sizeof args,
                                     .step = step,
                                     .query = in,
                                     .key = in,
                                     .value = in,
                                     .out = {key.data, SINKWELL_DTYPE_F32, {kRows, 1, 64}, nullptr},
                                     .stream = device.stream()};
  launch = device.capture([&] { EXPECT_EQ(sinkwell_attention(&args), SINKWELL_OK); });

  const auto give_up = [](void* /*context*/) { return 1; };
  const auto run = [](void* context) -> std::int32_t {
    (*static_cast<std::function<void()>*>(context))();
    return 0;
  };
  EXPECT_EQ(sinkwell_step_replay(step, made, give_up, nullptr, device.stream()),
            SINKWELL_CANCELLED);
  EXPECT_EQ(sinkwell_step_replay(step, made, run, &launch, device.stream()), SINKWELL_OK);
  EXPECT_EQ(sinkwell_step_commit(step), SINKWELL_OK);
  EXPECT_EQ(device.read(static_cast<float*>(key.data), kRows * 64), twos);
  sinkwell_cache_free(own);
  sinkwell_step_free(step);
  sinkwell_sequence_free(entry.sequence);
  sinkwell_recording_free(made);
}

}  // namespace
}  // namespace sinkwell::test
