// A short run of the scripted targets, on seeded random input.
#include <algorithm>

#include "dice.h"
#include "targets.h"

namespace sinkwell::test {
namespace {

class Fuzzed : public testing::TestWithParam<int> {
 protected:
  std::vector<std::uint8_t> script(Index bytes) {
    std::vector<std::uint8_t> input(bytes);
    std::ranges::generate(input, [&] { return dice_.between(0, 255); });
    return input;
  }

 private:
  void TearDown() override { set_threads(std::nullopt); }

  Dice dice_{GetParam()};
};

TEST_P(Fuzzed, ACacheTakesExactlyTheLegalCallsAndKeepsItsBits) {
  for (int round = 0; round < 3; ++round) ASSERT_NO_THROW(fuzz_cache(script(800))) << round;
}

TEST_P(Fuzzed, ACallersTablesAreFollowedOrRefused) {
  for (int round = 0; round < 100; ++round) ASSERT_NO_THROW(fuzz_borrowed(script(200))) << round;
}

TEST_P(Fuzzed, ARingThatRefusesACallIsUnchanged) {
  for (int round = 0; round < 3; ++round) ASSERT_NO_THROW(fuzz_ring(script(200))) << round;
}

INSTANTIATE_TEST_SUITE_P(Seeds, Fuzzed, seeds(30));

}  // namespace
}  // namespace sinkwell::test
