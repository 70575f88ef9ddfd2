// The model of a tensor core's rounding, against sums done on paper and samples from devices.
#include <filesystem>
#include <fstream>

#include "tensor_core_samples.h"

namespace sinkwell::test {
namespace {

constexpr std::uint16_t kMinus = 0x8000;

/// In bf16.
constexpr std::uint16_t two_to(int exponent) {
  return static_cast<std::uint16_t>((127 + exponent) << 7);
}

float sum_of(const emulation::Terms& terms, float c) {
  emulation::Terms ones;
  ones.fill(two_to(0));
  return emulation::tensor_core_sum(false, terms, ones, c);
}

TEST(CudaInstructionsModel, TermsKeepTwoBitsMoreThanTheLargestOfThem) {
  emulation::Terms terms;
  terms.fill(two_to(-25));
  EXPECT_EQ(sum_of(terms, 1), 1 + 0x1p-21F);
  terms.fill(two_to(-26));
  EXPECT_EQ(sum_of(terms, 1), 1);
  terms.fill(kMinus | two_to(-26));
  EXPECT_EQ(sum_of(terms, 1), 1);
}

TEST(CudaInstructionsModel, AProductIsNotNormalised) {
  constexpr std::uint16_t kOneAndAHalf = 0x3fc0;
  const emulation::Terms a{kOneAndAHalf, kOneAndAHalf, two_to(-25)};
  const emulation::Terms b{kOneAndAHalf, kMinus | kOneAndAHalf, two_to(0)};
  EXPECT_EQ(emulation::tensor_core_sum(false, a, b, 0), 0x1p-25F);
  EXPECT_EQ(sum_of({two_to(1), kMinus | two_to(1), two_to(-25)}, 0), 0);
}

TEST(CudaInstructionsModel, TheSumIsCutTowardZeroUnlessItOverflows) {
  EXPECT_EQ(sum_of({two_to(-24), two_to(-25)}, 1), 1);
  EXPECT_EQ(sum_of({two_to(-25)}, -1), -1 + 0x1p-24F);
  EXPECT_EQ(sum_of({two_to(127)}, 0x1p127F), HUGE_VALF);
}

testing::AssertionResult replay(std::istream& file) {
  std::string line;
  std::getline(file, line);
  if (line != "sm_90") {
    return testing::AssertionFailure() << "The samples are from " << line << ", and not sm_90.";
  }
  std::vector<Sample> samples;
  while (std::getline(file, line)) {
    std::istringstream words(line);
    if (!(words >> samples.emplace_back())) {
      return testing::AssertionFailure() << "This is not a sample: " << line;
    }
  }
  return follow_the_model(samples);
}

TEST(CudaInstructionsModel, AReplayRefusesAWrongBitAndAnotherDevice) {
  const auto passes = [](const char* device, std::uint32_t result) {
    std::stringstream file;  // 1 + 2 x 3
    file << device << '\n' << Sample{true, {0x4000}, {0x4200}, 0x3f800000, result} << '\n';
    return static_cast<bool>(replay(file));
  };
  EXPECT_TRUE(passes("sm_90", 0x40e00000));
  EXPECT_FALSE(passes("sm_90", 0x40e00001));
  EXPECT_FALSE(passes("emulation", 0x40e00000));
}

TEST(CudaInstructionsModel, SamplesFromDevicesFollowIt) {
  const std::filesystem::path folder = SINKWELL_TESTS "/fixtures/tensor_cores";
  if (!std::filesystem::exists(folder) || std::filesystem::is_empty(folder)) {
    GTEST_SKIP() << "There are no samples in " << folder
                 << " yet. On a Hopper, SINKWELL_TENSOR_CORE_SAMPLES=FILE writes some.";
  }
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    std::ifstream file(entry.path());
    EXPECT_TRUE(replay(file)) << entry.path();
  }
}

}  // namespace
}  // namespace sinkwell::test
