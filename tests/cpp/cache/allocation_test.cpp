#include <gtest/gtest.h>

#include <functional>
#include <thread>
#include <vector>

#include "allocator.h"
#include "sinkwell/sinkwell.h"

namespace sinkwell::test {
namespace {

TEST(Allocations, ASteadyDecodeStepMakesNone) {
  set_threads(2);
  const Layer ring{.kv_heads = 2, .head_dim = 64, .window = 1100, .sink_tokens = 4, .rope = Rope{}};
  Layer quantised = ring;
  quantised.storage = {Storage::int8, Storage::int4};
  Cache cache({ring, quantised});
  Sequence a = cache.new_sequence();
  Sequence b = cache.new_sequence();
  const std::vector<float> in(std::size_t{2} * 8 * 64, 1);
  std::vector<float> out(in.size());
  const auto decode = [&](int steps) {
    const std::int64_t before = Allocator::requests;
    for (int i = 0; i < steps; ++i) {
      Step step = cache.step({{a, 1}, {b, 1}});
      for (const std::int64_t layer : {0, 1}) {
        attention({.step = step,
                   .layer = layer,
                   .query = ConstTensor::dense(in.data(), DType::f32, {2, 8, 64}),
                   .key = ConstTensor::dense(in.data(), DType::f32, {2, 2, 64}),
                   .value = ConstTensor::dense(in.data(), DType::f32, {2, 2, 64}),
                   .out = Tensor::dense(out.data(), DType::f32, {2, 8, 64})});
      }
      step.commit();
    }
    return Allocator::requests - before;
  };
  EXPECT_GT(decode(2200), 0);
  EXPECT_EQ(decode(1100), 0);
}

TEST(Allocations, ARingMakesNoneAfterItsFirstToken) {
  constexpr std::int64_t kMost = 200;
  const Ring ring({.kv_heads = 2, .head_dim = 16, .window = 2100, .sink_tokens = 4, .rope = Rope{}},
                  {.max_forward = kMost});
  std::vector<std::byte> memory(ring.bytes());
  const std::vector<float> in(kMost * 4 * 16, 1);
  std::vector<float> out(in.size());
  const Threads threads{.count = 5, .pool = [](int workers, const std::function<void(int)>& work) {
                          for (int worker = 0; worker < workers; ++worker) work(worker);
                        }};
  std::int64_t position = 0;
  const auto allocations_of = [&](std::int64_t tokens) {
    const std::int64_t before = Allocator::requests;
    ring.attention({.memory = memory,
                    .position = position,
                    .query = ConstTensor::dense(in.data(), DType::f32, {tokens, 4, 16}),
                    .key = ConstTensor::dense(in.data(), DType::f32, {tokens, 2, 16}),
                    .value = ConstTensor::dense(in.data(), DType::f32, {tokens, 2, 16}),
                    .out = Tensor::dense(out.data(), DType::f32, {tokens, 4, 16}),
                    .threads = threads});
    position += tokens;
    return Allocator::requests - before;
  };
  // On a new thread, whose workspace no other test has grown.
  std::thread([&] {
    EXPECT_GT(allocations_of(1), 0);
    while (position < 3500) {
      for (const std::int64_t tokens : {1, 3, 17, 64, 200}) EXPECT_EQ(allocations_of(tokens), 0);
    }
  }).join();
}

}  // namespace
}  // namespace sinkwell::test
