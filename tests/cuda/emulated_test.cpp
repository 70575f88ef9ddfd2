// What only the emulated device can show.
#include <memory>
#include <thread>

#include "backends/cuda/runtime.h"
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

TEST_F(Emulated, AStepSendsItsTablesOnceAndAReplayLaunchesTwoSmallKernels) {
  Cache cache({kRing, kRing, kRing}, {.device = Device::cuda});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(kRing, 0, 3), 3, {}, 3);
  OnDevice device;
  const auto one = Tensor::dense(device.copy_of(std::vector<float>(64)), DType::f32, {1, 1, 64});
  const auto attend_all = [&](Step& step) {
    for (Index layer = 0; layer < 3; ++layer) {
      attention({.step = step,
                 .layer = layer,
                 .query = one,
                 .key = one,
                 .value = one,
                 .out = one,
                 .stream = device.stream()});
    }
  };
  Step step = cache.step({{sequence, 1}});
  machine().launches = 0;
  attend_all(step);
  EXPECT_EQ(machine().launches, 1 + 3 * 3);  // Each layer prepares, attends and merges.
  step.commit();

  step = cache.step({{sequence, 1}});
  const Recording recording = step.record();
  cudaGraph_t graph = nullptr;
  must(cudaStreamBeginCapture(device.stream(), cudaStreamCaptureModeGlobal));
  attend_all(step);
  must(cudaStreamEndCapture(device.stream(), &graph));
  machine().waits = machine().allocations = machine().launches = 0;
  for (int i = 0; i < 70; ++i) {
    step.replay(recording, [&] { must(cudaGraphLaunch(graph, device.stream())); }, device.stream());
    step.commit();
    step = cache.step({{sequence, 1}});
  }
  EXPECT_EQ(machine().launches, 2 * 70);
  EXPECT_EQ(machine().waits + machine().allocations, 0);
  must(cudaGraphDestroy(graph));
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

TEST_F(Emulated, ALaunchThatFindsNoMemoryCanBeMadeAgain) {
  Cache cache({kRing}, {.device = Device::cuda});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(kRing, 0, 5));
  // A fork's copy, the patches, and the layer's three kernels.
  for (int launch = 1; launch <= 5; ++launch) {
    const Sequence fork = sequence.fork();
    Step step = cache.step({{sequence, 1}});
    const Tokens token = probe_tokens(kRing, 4 + launch, 1);
    machine().starved_launch = machine().launches + launch;
    EXPECT_TRUE(
        refuses<CapacityError>("ran out of memory", [&] { return attend(step, 0, token); }));
    EXPECT_EQ(attend(step, 0, token)[0].out[0], (4 + launch) / 2.0);
    step.commit();
  }
}

// Memory that is allocated during a capture belongs to the graph, and no device has it yet.
TEST_F(Emulated, ACaptureTakesMemoryThatTheDriverDoesNotKnow) {
  std::vector<float> unknown(64);
  const auto one = Tensor::dense(unknown.data(), DType::f32, {1, 1, 64});
  const auto page = borrowed::Pages::dense(unknown.data(), DType::f32, {1, 1, 1, 64});
  std::vector<float> other(64);
  const auto out = Tensor::dense(other.data(), DType::f32, {1, 1, 64});
  OnDevice device;
  void* workspace = device.allocate(4096);
  const cuda::AttentionArgs args{.batch = 1,
                                 .query = one,
                                 .key_pages = page,
                                 .value_pages = page,
                                 .out = out,
                                 .workspace = [&](Index /*bytes*/) { return workspace; },
                                 .stream = device.stream()};
  EXPECT_TRUE(refuses<DeviceError>("host's memory", [&] { cuda::attention(args); }));
  Cache cache({kRing}, {.device = Device::cuda});
  Sequence sequence = cache.new_sequence();
  Step step = cache.step({{sequence, 1}});
  const Recording recording = step.record();
  must(cudaStreamBeginCapture(device.stream(), cudaStreamCaptureModeGlobal));
  machine().launches = 0;
  cuda::attention(args);
  attention({.step = step,
             .query = one,
             .key = one,
             .value = one,
             .out = out,
             .stream = device.stream()});
  EXPECT_EQ(machine().launches, 2 + 3);
  cudaGraph_t graph = nullptr;
  must(cudaStreamEndCapture(device.stream(), &graph));
  must(cudaGraphDestroy(graph));
}

TEST_F(Emulated, AnOlderDeviceIsRefused) {
  machine().major = 7;
  EXPECT_TRUE(
      refuses<DeviceError>("sm_80", [] { return Cache({kRing}, {.device = Device::cuda}); }));
}

TEST_F(Emulated, TheHopperKernelIsRefusedOnAnyOtherDevice) {
  const auto before = cuda::chosen_kernel().exchange(cuda::AttentionKernel::hopper);
  for (const int major : {8, 10}) {
    machine().major = major;
    EXPECT_TRUE(refuses<DeviceError>("needs sm_90",
                                     [] { return Cache({kRing}, {.device = Device::cuda}); }));
  }
  cuda::chosen_kernel() = before;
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

}  // namespace
}  // namespace sinkwell::test
