// What only the emulated device can show, and that it is as strict as it claims.
#include <cstring>
#include <memory>
#include <thread>

#include "backends/cuda/device/primitives.h"
#include "driver.h"
#include "machine.h"
#include "on_device.h"

namespace sinkwell::test {
namespace {

using emulation::machine;

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it allocates nothing
const Layer kRing{.kv_heads = 1, .head_dim = 64, .window = 20, .sink_tokens = 2, .rope = Rope{}};

class Emulated : public testing::Test {
 protected:
  void TearDown() override { machine() = {}; }
};

TEST_F(Emulated, ASteadyDecodeStepNeitherWaitsNorAllocates) {
  Cache cache({kRing}, {.device = Device::cuda});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(kRing, 0, 125));
  OnDevice device;
  const auto one = Tensor::dense(device.copy_of(std::vector<float>(64)), DType::f32, {1, 1, 64});
  machine().waits = machine().allocations = 0;
  for (int i = 0; i < 30; ++i) {  // over a page's border, with a copy for each fork
    const Sequence fork = sequence.fork();
    Step step = cache.step({{sequence, 1}});
    attention({.step = step,
               .query = one,
               .key = one,
               .value = one,
               .out = one,
               .stream = device.stream()});
    step.commit();
  }
  EXPECT_EQ(machine().waits, 0);
  EXPECT_EQ(machine().allocations, 0);
}

TEST_F(Emulated, AfterAFaultTheCacheRefusesWorkForGood) {
  Cache cache({kRing}, {.device = Device::cuda});
  Sequence sequence = cache.new_sequence();
  Sequence other = cache.new_sequence();
  feed(cache, sequence, probe_tokens(kRing, 0, 5));
  Step open = cache.step({{other, 1}});
  machine().faulted = true;
  const auto step = [&] { return cache.step({{sequence, 1}}); };
  EXPECT_TRUE(refuses<DeviceError>("illegal memory access", step));
  machine().faulted = false;
  EXPECT_TRUE(refuses<DeviceError>("has failed", step));
  EXPECT_TRUE(refuses<DeviceError>("has failed",
                                   [&] { return attend(open, 0, probe_tokens(kRing, 0, 1)); }));
  EXPECT_EQ(sequence.length(), 5);
  sequence.free();
}

TEST_F(Emulated, AFullDeviceRefusesTheStepAndKeepsTheSequence) {
  machine().memory = std::size_t{8} << 20U;
  OnDevice others;
  others.allocate(std::size_t{4} << 20U);
  Cache cache({kRing}, {.device = Device::cuda});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(kRing, 0, 1));
  const Index before = cache.bytes_in_use();
  EXPECT_TRUE(
      refuses<CapacityError>("memory ran out", [&] { return cache.step({{sequence, 20000}}); }));
  EXPECT_EQ(cache.bytes_in_use(), before);
  EXPECT_EQ(sequence.length(), 1);
}

TEST_F(Emulated, TrimLeavesTheDeviceRoomForOthers) {
  const auto free_bytes = [] {
    std::size_t free = 0;
    std::size_t total = 0;
    must(cudaMemGetInfo(&free, &total));
    return free;
  };
  Cache cache({kRing}, {.device = Device::cuda});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(kRing, 0, 1));
  const std::size_t before = free_bytes();
  cache.step({{sequence, 20000}}).abort();
  EXPECT_LT(free_bytes(), before);
  cache.trim();
  EXPECT_EQ(free_bytes(), before);
  EXPECT_FLOAT_EQ(feed(cache, sequence, probe_tokens(kRing, 1, 1))[0].out[0], 0.5);
}

TEST_F(Emulated, AHostGetsAPageBackOnlyAfterTheWorkAndTheCopiesThatReadIt) {
  const Layer layer{.kv_heads = 1, .head_dim = 64};
  OnDevice device;
  int returned = 0;
  const PageAllocator allocator{
      .allocate = [&](Index bytes, Index /*alignment*/) { return device.allocate(bytes); },
      .deallocate =
          [&](void* memory, Index bytes) {
            std::memset(memory, 0xff, bytes);
            ++returned;
          }};
  Cache cache({layer}, {.device = Device::cuda, .allocator = &allocator});
  Sequence parent = cache.new_sequence();
  feed(cache, parent, probe_tokens(layer, 0, 7));

  Sequence reader = parent.fork();
  const auto zero = Tensor::dense(device.copy_of(std::vector<float>(64)), DType::f32, {1, 1, 64});
  const auto out = Tensor::dense(device.copy_of(std::vector<float>(64)), DType::f32, {1, 1, 64});
  Step step = cache.step({{reader, 1}});
  attention({.step = step,
             .query = zero,
             .key = zero,
             .value = zero,
             .out = out,
             .stream = device.stream()});
  step.commit();
  reader.free();
  cache.trim();
  EXPECT_EQ(returned, 1);
  EXPECT_FLOAT_EQ(device.read(static_cast<float*>(out.data), 1)[0], 21.0 / 8);

  // A step's copy of a shared page waits for the next work, and here outlasts that page's holders.
  PrefixIndex index(cache);
  index.insert(parent, std::vector<Index>(7));
  parent.rewind(1);
  step = cache.step({{parent, 1}});
  index.clear();
  cache.trim();
  EXPECT_EQ(returned, 2);
  EXPECT_FLOAT_EQ(attend(step, 0, probe_tokens(layer, 6, 1))[0].out[0], 3);
}

TEST_F(Emulated, AnAllocatorThatGivesTheHostsMemoryIsRefusedAndTheCacheGoesOn) {
  OnDevice device;
  alignas(256) std::byte on_host{};
  bool is_wrong = true;
  void* returned = nullptr;
  const PageAllocator allocator{
      .allocate = [&](Index bytes,
                      Index /*alignment*/) { return is_wrong ? &on_host : device.allocate(bytes); },
      .deallocate = [&](void* memory, Index /*bytes*/) { returned = memory; }};
  Cache cache({kRing}, {.device = Device::cuda, .allocator = &allocator});
  Sequence sequence = cache.new_sequence();
  EXPECT_TRUE(refuses<DeviceError>("allocator's memory is in the host's memory",
                                   [&] { return cache.step({{sequence, 1}}); }));
  EXPECT_EQ(returned, &on_host);
  is_wrong = false;
  EXPECT_FLOAT_EQ(feed(cache, sequence, probe_tokens(kRing, 0, 2))[1].out[0], 0.5);
}

TEST_F(Emulated, AnOlderDeviceIsRefused) {
  machine().major = 7;
  EXPECT_TRUE(
      refuses<DeviceError>("sm_80", [] { return Cache({kRing}, {.device = Device::cuda}); }));
}

/// A stream and memory on device 1, for calls from threads that have not used CUDA.
class EmulatedSecondDevice : public Emulated {
 protected:
  void SetUp() override {
    must(cudaSetDevice(1));
    device = std::make_unique<OnDevice>();
    machine().has_context = {};
  }
  void TearDown() override {
    device.reset();
    must(cudaSetDevice(0));
  }

  /// One token of one head.
  Tensor filled(float value) {
    return Tensor::dense(device->copy_of(std::vector(64, value)), DType::f32, {1, 1, 64});
  }

  float first_of(const Tensor& tensor) {
    return device->read(static_cast<float*>(tensor.data), 1)[0];
  }

  static void expect_only_device_1_in_a_new_thread(const std::function<void()>& work) {
    std::thread([&] {
      work();
      int current = -1;
      must(cudaGetDevice(&current));
      EXPECT_EQ(current, 0);
    }).join();
    EXPECT_EQ(machine().has_context, (std::array{false, true}));
  }

  std::unique_ptr<OnDevice> device;
};

TEST_F(EmulatedSecondDevice, ACacheMakesNoContextOnTheFirst) {
  const Tensor three = filled(3);
  const Tensor out = filled(0);
  expect_only_device_1_in_a_new_thread([&] {
    Cache cache({kRing}, {.device = Device::cuda, .device_index = 1});
    Sequence sequence = cache.new_sequence();
    Step step = cache.step({{sequence, 1}});
    attention({.step = step,
               .query = three,
               .key = three,
               .value = three,
               .out = out,
               .stream = device->stream()});
    step.commit();
    EXPECT_EQ(cache.load(sequence.fork().to_bytes()).length(), 1);
  });
  EXPECT_EQ(first_of(out), 3);
}

TEST_F(EmulatedSecondDevice, ACallOnTheCallersPagesMakesNoContextOnTheFirst) {
  const Tensor three = filled(3);
  const Tensor out = filled(0);
  const auto page = [&] {
    return borrowed::Pages::dense(filled(0).data, DType::f16, {1, 1, 1, 64});
  };
  void* workspace = device->allocate(4096);
  const cuda::AttentionArgs args{
      .batch = 1,
      .query = three,
      .key_pages = page(),
      .value_pages = page(),
      .out = out,
      .key = three,
      .value = three,
      .cache_seqlens = cuda::Integers<1>{device->copy_of(std::vector{0}), false, {1}, {1}},
      .workspace = [&](Index /*bytes*/) { return workspace; },
      .stream = device->stream()};
  expect_only_device_1_in_a_new_thread([&] {
    cuda::attention(args);
    cuda::check();
  });
  EXPECT_EQ(first_of(out), 3);
}

TEST_F(EmulatedSecondDevice, ACacheOnTheFirstRefusesItsTensorsAndLeavesItCurrent) {
  const Tensor one = filled(1);
  Cache cache({kRing}, {.device = Device::cuda, .device_index = 0});
  Sequence sequence = cache.new_sequence();
  Step step = cache.step({{sequence, 1}});
  EXPECT_TRUE(refuses<DeviceError>("query is on cuda:1, but this call runs on cuda:0", [&] {
    attention({.step = step, .query = one, .key = one, .value = one, .out = one});
  }));
  int current = -1;
  must(cudaGetDevice(&current));
  EXPECT_EQ(current, 1);
}

void run_block(const std::function<void()>& thread) { emulation::run_grid({1}, 64, 512, thread); }

std::byte* shared(int offset) { return static_cast<std::byte*>(cuda::shared_memory()) + offset; }

TEST_F(Emulated, ACopyArrivesOnlyAtTheWait) {
  OnDevice device;
  const std::byte* sevens = device.copy_of(std::vector(4, std::byte{7}));
  device.wait();
  run_block([&] {
    std::byte* own = shared(4 * cuda::thread_index());
    *own = std::byte{1};
    cuda::copy_async<4>(own, sevens);
    EXPECT_EQ(*own, std::byte{0xff});
    cuda::wait_for_copies();
    EXPECT_EQ(*own, std::byte{7});
  });
}

TEST(EmulatedDeathTest, BrokenRulesEndTheProcess) {
  const auto load = [](int offset) {
    std::uint32_t words[4];  // NOLINT(modernize-avoid-c-arrays)
    cuda::load_matrices<false>(words, shared(offset));
  };
  const auto below = [](int thread, auto operation) {
    run_block([&] {
      if (cuda::thread_index() < thread) operation();
    });
  };
  EXPECT_DEATH(run_block([&] { load(8); }), "misaligned");
  EXPECT_DEATH(run_block([&] { load(512); }), "outside shared memory");
  EXPECT_DEATH(run_block([&] { cuda::copy_async<4>(shared(0), &load); }), "outside device memory");
  EXPECT_DEATH(below(5, [] { cuda::any_in_warp(true); }), "diverged");
  EXPECT_DEATH(below(32, [] { cuda::sync_block(); }), "same barrier");
}

}  // namespace
}  // namespace sinkwell::test
