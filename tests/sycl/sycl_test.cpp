// What the SYCL back end must do beyond what every GPU's does.
#include "backends/sycl/kernels.h"
#include "driver.h"
#include "on_device.h"

namespace sinkwell::test {
namespace {

TEST(Sycl, DecodeReadsLittleMoreThanTheVisibleKeysAndValues) {
  std::mt19937 random(1);
  for (const auto& [storage, bits] :
       {std::pair{Storage::bf16, 16}, {Storage::int8, 8}, {Storage::int4, 4}}) {
    for (const auto& [dim, heads] : {std::pair<Index, Index>{64, 4}, {128, 16}, {512, 4}}) {
      const Layer layer{
          .kv_heads = 1, .head_dim = dim, .window = 2000, .sink_tokens = 4, .storage = storage};
      Cache cache({layer}, {.device = Device::xpu});
      Sequence sequence = cache.new_sequence();
      Step step = cache.step({{sequence, 2200}});
      store(step, 0, random_tokens(layer, 1, 2200, random));
      step.commit();
      OnDevice device;
      std::uint64_t* counter = device.copy_of(std::vector<std::uint64_t>(1));
      xpu::traffic_counter() = counter;
      feed(cache, sequence, random_tokens(layer, heads, 1, random));
      xpu::traffic_counter() = nullptr;
      const Index scales_and_outliers = bits == 16 ? 0 : 4 * (dim == 64 ? 4 : 5);
      const Index visible = 2004 * (2 * dim * bits / 8 + scales_and_outliers);
      const double ratio =
          static_cast<double>(device.read(counter, 1)[0]) / static_cast<double>(visible);
      RecordProperty(std::to_string(bits) + " bits, " + std::to_string(dim), std::to_string(ratio));
      EXPECT_TRUE(ratio >= 1 && ratio <= 1.1) << ratio << " at " << bits << " bits and " << dim;
    }
  }
}

// If a step waited, this would never end.
TEST(Sycl, StepsAreQueuedBehindWorkThatHasNotRun) {
  const Layer layer{
      .kv_heads = 1, .head_dim = 64, .window = 20, .sink_tokens = 2, .storage = Storage::f16};
  Cache cache({layer}, {.device = Device::xpu});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, constant_tokens(layer, 60, 0, 22));
  OnDevice device;
  const auto row = [&] {
    return Tensor::dense(device.copy_of(std::vector<float>(64)), DType::f32, {1, 1, 64});
  };
  const Tensor zeros = row();
  const Tensor out = row();
  Stream queue = new_queue(true);
  hold_up(queue, [&] {
    for (int i = 0; i < 10; ++i) {  // over a page's border, with a copy for each fork
      const Sequence fork = sequence.fork();
      Step step = cache.step({{sequence, 1}});
      attention({.step = step,
                 .query = zeros,
                 .key = zeros,
                 .value = zeros,
                 .out = out,
                 .stream = queue});
      step.commit();
    }
    EXPECT_EQ(device.read(static_cast<float*>(out.data), 1)[0], 0);
  });
  wait_for(queue);
  delete_queue(queue);
  EXPECT_EQ(device.read(static_cast<float*>(out.data), 1)[0], 12);
}

TEST(Sycl, AQueueOfAnotherContextIsRefusedAndTheCacheGoesOn) {
  const Layer layer{.kv_heads = 1, .head_dim = 64};
  Cache cache({layer}, {.device = Device::xpu});
  Sequence sequence = cache.new_sequence();
  Step step = cache.step({{sequence, 1}});
  OnDevice device;
  const auto one = Tensor::dense(device.copy_of(std::vector<float>(64)), DType::f32, {1, 1, 64});
  Stream apart = new_queue(true, true);
  EXPECT_TRUE(refuses<DeviceError>("default context", [&] {
    attention({.step = step, .query = one, .key = one, .value = one, .out = one, .stream = apart});
  }));
  delete_queue(apart);
  EXPECT_EQ(attend(step, 0, probe_tokens(layer, 7, 1))[0].out[0], 7);
}

}  // namespace
}  // namespace sinkwell::test
