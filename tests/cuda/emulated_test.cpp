// What only the emulated device can show, and that it is as strict as it claims.
#include "driver.h"
#include "kernels/cuda/device/primitives.h"
#include "machine.h"
#include "on_device.h"

namespace sinkwell::test {
namespace {

using emulation::machine;

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it allocates nothing
const Layer kRing{.kv_heads = 1, .head_dim = 64, .window = 20, .sink_tokens = 2, .rope = Rope{}};

class Emulated : public testing::Test {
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

TEST_F(Emulated, AnOlderDeviceIsRefused) {
  machine().major = 7;
  EXPECT_TRUE(
      refuses<DeviceError>("sm_80", [] { return Cache({kRing}, {.device = Device::cuda}); }));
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
