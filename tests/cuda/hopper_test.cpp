// The kernel for sm_90 against the one for every device.
#include <algorithm>
#include <cmath>

#include "backends/cuda/runtime.h"
#include "driver.h"
#include "on_device.h"

#if __has_include("machine.h")
#include "machine.h"
#endif

namespace sinkwell::test {
namespace {

using cuda::AttentionKernel;

/// Chooses a kernel while it lives. The emulation becomes the device that the kernel needs.
class WithKernel {
 public:
  explicit WithKernel(AttentionKernel kernel) : before_(cuda::chosen_kernel().exchange(kernel)) {
#if __has_include("machine.h")
    if (kernel == AttentionKernel::hopper) emulation::machine().major = 9;
#endif
  }
  WithKernel(const WithKernel&) = delete;
  WithKernel& operator=(const WithKernel&) = delete;
  WithKernel(WithKernel&&) = delete;
  WithKernel& operator=(WithKernel&&) = delete;
  ~WithKernel() {
    cuda::chosen_kernel() = before_;
#if __has_include("machine.h")
    emulation::machine().major = emulation::starting_major();
#endif
  }

  [[nodiscard]] static bool runs() {
    int major = 0;
    must(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
    return major == 9 || cuda::chosen_kernel() != AttentionKernel::hopper;
  }

 private:
  AttentionKernel before_;
};

class CudaHopper : public testing::TestWithParam<std::tuple<Index, Storage>> {
 protected:
  void SetUp() override {
    if (!WithKernel::runs()) GTEST_SKIP() << "This device is no Hopper.";
  }

  template <class Work>
  static auto with_mma(const Work& work) {
    cuda::chosen_kernel() = AttentionKernel::mma;
    auto result = work();
    cuda::chosen_kernel() = AttentionKernel::hopper;
    return result;
  }

  WithKernel hopper{AttentionKernel::hopper};
  std::mt19937 random{8};
  Layer layer{
      .kv_heads = 1, .head_dim = std::get<0>(GetParam()), .storage = std::get<1>(GetParam())};
};

INSTANTIATE_TEST_SUITE_P(Cuda, CudaHopper,
                         testing::Combine(testing::Values(64, 128),
                                          testing::Values(Storage::f16, Storage::bf16)));

// A prompt fills both teams, and its last block only one. Whole tiles go in bulk.
TEST_P(CudaHopper, GivesTheBitsOfMmaWithEveryOptionAndANanThatSomeRowsSee) {
  layer.window = 150;
  layer.sink_tokens = 3;
  layer.rope = Rope{};
  layer.streaming = true;
  Tokens tokens = random_tokens(layer, 2, 210, random);
  tokens[205].value[5] = kNan;
  const Options options{.softcap = 20, .sinks = {1, -HUGE_VALF}, .slopes = {0.01F, 0}};
  const Results found = run(layer, tokens, 210, options);
  EXPECT_TRUE(same_bits(found, with_mma([&] { return run(layer, tokens, 210, options); })));
  EXPECT_TRUE(std::isnan(found[205].out[5]) && !std::isnan(found[204].out[5]));
}

// The ring of stages goes round several times, and over the end of a segment.
TEST_P(CudaHopper, DecodesAndVerifiesATreeAfter1100KeysWithTheBitsOfMma) {
  const Tokens tokens = random_tokens(layer, 1, 1105, random);
  Cache on_cpu({layer});
  Sequence prompt = on_cpu.new_sequence();
  std::vector<float> keys;
  for (const Token& token : std::span(tokens).first(1100))
    keys.insert(keys.end(), token.key.begin(), token.key.end());
  std::vector<float> out(keys.size());
  const auto all = ConstTensor::dense(keys.data(), DType::f32, {1100, 1, layer.head_dim});
  Step first = on_cpu.step({{prompt, 1100}});
  attention({.step = first,
             .query = all,
             .key = all,
             .value = all,
             .out = Tensor::dense(out.data(), DType::f32, all.shape)});
  first.commit();

  const auto go_on = [&] {
    Cache cache({layer}, {.device = Device::cuda});
    Sequence sequence = cache.load(prompt.to_bytes());
    Results results = feed(cache, sequence, std::span(tokens).subspan(1100, 1));
    Step step = cache.step({{sequence, Tree({-1, 0, 0, 2})}});
    std::ranges::move(attend(step, 0, std::span(tokens).last(4)), std::back_inserter(results));
    return results;
  };
  EXPECT_TRUE(same_bits(go_on(), with_mma(go_on)));
}

}  // namespace
}  // namespace sinkwell::test
