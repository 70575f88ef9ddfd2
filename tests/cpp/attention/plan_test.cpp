#include "attention/plan.h"

#include <gtest/gtest.h>

#include <array>

namespace sinkwell {
namespace {

Plan plan_for(const Layer& spec, Index heads, Range positions, int threads) {
  const CheckedLayer layer(spec);
  const cpu::Problem problem{.layer = layer, .format = cpu::PageFormat(spec), .group = heads};
  const std::array sequences{SequenceView{{}, positions, 0}};
  Plan plan;
  plan.make(problem, sequences, threads);
  return plan;
}

TEST(Plan, OneKvHeadInDecodeGivesEveryThreadWork) {
  const Layer layer{.kv_heads = 1, .head_dim = 576, .value_dim = 512, .values_in_keys = true};
  EXPECT_GE(plan_for(layer, 128, {8191, 8192}, 64).tasks.size(), 64);
  EXPECT_GE(plan_for(layer, 1, {8191, 8192}, 8).tasks.size(), 8);
}

TEST(Plan, ALongPrefillKeepsNoStateForEachSegment) {
  const Plan plan = plan_for({.kv_heads = 1, .head_dim = 128}, 4, {1 << 20, (1 << 20) + 4096}, 8);
  EXPECT_EQ(plan.threads, 8);
  EXPECT_EQ(plan.state_floats, 0);
}

TEST(Plan, ASmallCallWakesNoThreads) {
  EXPECT_EQ(plan_for({.kv_heads = 1, .head_dim = 64}, 4, {20, 21}, 8).threads, 1);
}

}  // namespace
}  // namespace sinkwell
