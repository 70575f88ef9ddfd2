#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <functional>
#include <new>
#include <thread>
#include <vector>

#include "sinkwell/sinkwell.h"

namespace {

std::atomic<int> allocations = 0;

[[gnu::noinline]] void* counted(std::size_t bytes, std::size_t alignment) {
  ++allocations;
  void* memory = std::aligned_alloc(alignment, (bytes / alignment + 1) * alignment);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

[[gnu::noinline]] void release(void* memory) { std::free(memory); }

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the library's are reserved
void* operator new(std::size_t bytes) { return counted(bytes, alignof(std::max_align_t)); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return counted(bytes, static_cast<std::size_t>(alignment));
}
void operator delete(void* memory) noexcept { release(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { release(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { release(memory); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace sinkwell {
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
    const int before = allocations;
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
    return allocations - before;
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
    const int before = allocations;
    ring.attention({.memory = memory,
                    .position = position,
                    .query = ConstTensor::dense(in.data(), DType::f32, {tokens, 4, 16}),
                    .key = ConstTensor::dense(in.data(), DType::f32, {tokens, 2, 16}),
                    .value = ConstTensor::dense(in.data(), DType::f32, {tokens, 2, 16}),
                    .out = Tensor::dense(out.data(), DType::f32, {tokens, 4, 16}),
                    .threads = threads});
    position += tokens;
    return allocations - before;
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
}  // namespace sinkwell
