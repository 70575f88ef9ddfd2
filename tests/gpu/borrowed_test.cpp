// What `sinkwell::borrowed` does on a GPU beyond the random calls that it shares with the CPU.
#include <cmath>

#include "caller_tensor.h"
#include "driver.h"
#include "on_device.h"

namespace sinkwell::test {
namespace {

class GpuBorrowed : public testing::Test {
 protected:
  /// [numbers, 1, 8], with each token's channels alike.
  Tensor tokens(std::initializer_list<float> numbers) {
    std::vector<float> all;
    for (const float number : numbers) all.insert(all.end(), 8, number);
    return Tensor::dense(device.copy_of(all), DType::f32, {std::ssize(numbers), 1, 8});
  }
  borrowed::Pages zeros() {
    return borrowed::Pages::dense(device.copy_of(std::vector<std::uint16_t>(std::size_t{4} * 8)),
                                  DType::f16, {2, 2, 1, 8});
  }
  std::vector<float> firsts(const Tensor& tensor) {
    const std::vector<float> all =
        device.read(static_cast<float*>(tensor.data), tensor.shape[0] * 8);
    std::vector<float> some;
    for (std::size_t i = 0; i < all.size(); i += 8) some.push_back(all[i]);
    return some;
  }
  std::vector<double> stored() {
    std::vector<double> numbers;
    const auto all = device.read(static_cast<std::uint16_t*>(values.data), Index{4} * 8);
    for (std::size_t i = 0; i < all.size(); i += 8) numbers.push_back(decode(DType::f16, all[i]));
    return numbers;
  }

  OnDevice device;
  borrowed::Pages keys = zeros();
  borrowed::Pages values = zeros();
};

TEST_F(GpuBorrowed, StoresFirstAndGivesARepeatedSlotItsFirstToken) {
  const std::vector<Index> first{3, -1, 0};
  const std::vector<Index> second{0, 2};
  const std::vector half{0.5F};
  const std::array<borrowed::NewTokens, 2> added{
      {{tokens({0, 0, 0}), tokens({1, 100, 2}), first},
       {tokens({0, 0}), tokens({100, 3}), second, {}, half}}};
  const std::vector<std::int32_t> table{1, 0};
  const borrowed::Entry entry{.queries = 1, .keys = 3, .first_query = 1, .page_table = table};
  const Tensor out = tokens({-5, -5});
  borrowed::attention({.entries = {&entry, 1},
                       .query = tokens({0, 0}),
                       .key_pages = keys,
                       .value_pages = values,
                       .out = out,
                       .store = borrowed::StoreArgs{keys, values, added},
                       .on_gpu = device.on_gpu()});
  EXPECT_EQ(stored(), (std::vector<double>{2, 0, 6, 1}));
  EXPECT_EQ(firsts(out), (std::vector<float>{-5, 3}));
}

TEST_F(GpuBorrowed, ARefusedCallStoresNothing) {
  const std::vector<Index> good{1};
  const std::vector<Index> bad{4};
  std::array<borrowed::NewTokens, 2> added{
      {{tokens({1}), tokens({1}), good}, {tokens({1}), tokens({1}), bad}}};
  const borrowed::StoreArgs store{
      .key_pages = keys, .value_pages = values, .tokens = added, .on_gpu = device.on_gpu()};
  EXPECT_TRUE(refuses<ArgumentError>("a slot is 4", [&] { borrowed::store(store); }));

  added[1].slots = good;
  const bool sees = true;
  const auto mask = ConstTensor::dense(&sees, DType::boolean, {1, 1, 1});
  borrowed::Entry entry{.queries = 1, .keys = 1, .mask = mask};
  borrowed::AttentionArgs args{.entries = {&entry, 1},
                               .query = tokens({0}),
                               .key_pages = keys,
                               .value_pages = values,
                               .out = tokens({0}),
                               .store = store,
                               .on_gpu = device.on_gpu()};
  const auto attend = [&] { borrowed::attention(args); };
  if (!reads_host_memory()) {
    EXPECT_TRUE(refuses<DeviceError>("mask is in the host's memory", attend));
  }
  const borrowed::MaskPlan plan(mask);
  entry = {.queries = 1, .keys = 1, .mask_plan = &plan};
  EXPECT_TRUE(refuses<ArgumentError>("mask_plan is for the cpu", attend));
  entry.mask_plan = nullptr;
  args.on_gpu->workspace = nullptr;
  EXPECT_TRUE(refuses<ArgumentError>("workspace is missing", attend));
  args.on_gpu.reset();
  EXPECT_TRUE(refuses<ArgumentError>("for the store alone", attend));
  EXPECT_EQ(stored(), std::vector<double>(4));

  borrowed::store(store);
  EXPECT_EQ(stored(), (std::vector<double>{0, 1, 0, 0}));
}

TEST_F(GpuBorrowed, MergesOverAPartAndLeavesOutRowsThatSawNothing) {
  const auto lse = [&](std::initializer_list<float> numbers) {
    return std::span(device.copy_of(std::vector(numbers)), numbers.size());
  };
  const Tensor out = tokens({4, kNan, kNan});
  const std::span sums = lse({std::log(3.0F), -HUGE_VALF, HUGE_VALF});
  const std::array<borrowed::Part, 2> parts{
      {{out, sums}, {tokens({8, 5, kNan}), lse({0, 7, -HUGE_VALF})}}};
  borrowed::merge({.parts = parts, .out = out, .lse = sums, .on_gpu = device.on_gpu()});
  const std::vector<float> merged = firsts(out);
  const std::vector<float> merged_sums = device.read(sums.data(), 3);
  EXPECT_FLOAT_EQ(merged[0], 5);
  EXPECT_FLOAT_EQ(merged_sums[0], std::log(4.0F));
  EXPECT_EQ((std::vector{merged[1], merged[2], merged_sums[1], merged_sums[2]}),
            (std::vector<float>{5, 0, 7, -HUGE_VALF}));
}

}  // namespace
}  // namespace sinkwell::test
