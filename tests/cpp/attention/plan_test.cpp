#include "attention/plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <vector>

namespace sinkwell {
namespace {

Plan plan_for(const Layer& spec, Index heads, Range positions, int threads) {
  const CheckedLayer layer(spec);
  const cpu::Problem problem{
      .layer = layer, .format = cpu::PageFormat(spec, cpu::PanelOrder::bands), .group = heads};
  const std::array sequences{SequenceView{.places = positions}};
  Plan plan;
  plan.make(problem, sequences, threads);
  return plan;
}

TEST(Plan, OneKvHeadInDecodeGivesEveryThreadWork) {
  const Layer layer{.kv_heads = 1, .head_dim = 576, .value_dim = 512, .values_in_keys = true};
  EXPECT_GE(plan_for(layer, 128, {8191, 8192}, 64).tasks.size(), 64);
  EXPECT_GE(plan_for(layer, 1, {8191, 8192}, 8).tasks.size(), 8);
}

// The figures in docs/performance.md. Each worker takes the next task as it comes free.
TEST(Plan, OneKvHeadDividesEvenlyAmong64Threads) {
  const Layer mla{.kv_heads = 1, .head_dim = 576, .value_dim = 512, .values_in_keys = true};
  const Layer plain{.kv_heads = 1, .head_dim = 128};
  struct Call {
    Layer layer;
    Index heads;
    Range positions;
    std::size_t tasks;
    double balance;
  };
  for (const Call& call : {Call{mla, 128, {8191, 8192}, 176, 0.89},
                           {plain, 32, {16383, 16384}, 176, 0.9},
                           {plain, 32, {8184, 8192}, 176, 0.89},
                           {plain, 32, {3584, 4096}, 623, 0.97},
                           {plain, 8, {65535, 65536}, 192, 0.99}}) {
    const Plan plan = plan_for(call.layer, call.heads, call.positions, 64);
    std::vector<double> loads(64);
    double total = 0;
    for (const Plan::Task& task : plan.tasks) {
      *std::ranges::min_element(loads) += task.cost;
      total += task.cost;
    }
    EXPECT_EQ(plan.tasks.size(), call.tasks);
    EXPECT_GE(total / 64 / std::ranges::max(loads), call.balance);
  }
}

TEST(Plan, KeptStatesStayUnder4MiBForEachThreadAndStillAllThreadsWork) {
  for (const Index queries : {1, 512, 4096}) {
    const Range positions{1 << 24, (1 << 24) + queries};
    const Plan plan = plan_for({.kv_heads = 1, .head_dim = 128}, 128, positions, 8);
    EXPECT_LE(plan.state_floats, 8 << 20);
    EXPECT_GE(plan.tasks.size(), 8);
  }
}

TEST(Plan, AChunkBorderInsideTheStepDoesNotHideItsCost) {
  const Layer layer{.kv_heads = 1, .head_dim = 16, .chunk = 8192};
  EXPECT_EQ(plan_for(layer, 1, {8192 - 256, 8192 + 256}, 8).threads, 8);
}

TEST(Plan, ASmallCallWakesNoThreads) {
  EXPECT_EQ(plan_for({.kv_heads = 1, .head_dim = 64}, 4, {20, 21}, 8).threads, 1);
}

}  // namespace
}  // namespace sinkwell
