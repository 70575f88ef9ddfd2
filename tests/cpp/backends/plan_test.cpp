#include "backends/cpu/plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <vector>

namespace sinkwell::cpu {
namespace {

Plan plan_for(const Layer& spec, Index heads, Range positions, int threads) {
  const CheckedLayer layer(spec);
  const std::array sequences{SequenceView{.places = positions}};
  const Problem problem{{.layer = layer, .group = heads / spec.kv_heads, .sequences = sequences},
                        PageFormat(spec, PanelOrder::bands)};
  Plan plan;
  plan.make(problem, threads);
  return plan;
}

TEST(Plan, OneKvHeadInDecodeGivesEveryThreadWork) {
  const Layer layer{.kv_heads = 1, .head_dim = 576, .value_dim = 512, .values_in_keys = true};
  EXPECT_GE(plan_for(layer, 128, {8191, 8192}, 64).tasks.size(), 64);
  EXPECT_GE(plan_for(layer, 1, {8191, 8192}, 8).tasks.size(), 8);
}

/// Each worker takes the next task as it comes free.
double greatest_load(const Plan& plan) {
  std::vector<double> loads(plan.threads);
  for (const Plan::Task& task : plan.tasks) *std::ranges::min_element(loads) += task.cost;
  return std::ranges::max(loads);
}

// The figures in docs/reference/performance.md.
TEST(Plan, OneKvHeadDividesEvenlyAmong64Threads) {
  const Layer mla{.kv_heads = 1, .head_dim = 576, .value_dim = 512, .values_in_keys = true};
  const Layer plain{.kv_heads = 1, .head_dim = 128};
  struct Call {
    Layer layer;
    Index heads;
    Range positions;
    std::size_t tasks;
    double speedup;
  };
  for (const Call& call : {Call{mla, 128, {8191, 8192}, 176, 35},
                           {plain, 32, {16383, 16384}, 96, 28.5},
                           {plain, 32, {8184, 8192}, 176, 43.5},
                           {plain, 32, {3584, 4096}, 428, 61},
                           {plain, 8, {65535, 65536}, 64, 63.9}}) {
    const Plan plan = plan_for(call.layer, call.heads, call.positions, 64);
    const Plan alone = plan_for(call.layer, call.heads, call.positions, 1);
    EXPECT_EQ(plan.tasks.size(), call.tasks);
    EXPECT_GE(greatest_load(alone) / greatest_load(plan), call.speedup);
  }
}

TEST(Plan, TasksShrinkFromHalfAThreadsPartToOneSegment) {
  const Plan plan = plan_for({.kv_heads = 1, .head_dim = 128}, 4, {32767, 32768}, 2);
  std::vector<Index> segments;
  segments.reserve(plan.tasks.size());
  for (const Plan::Task& task : plan.tasks) segments.push_back(task.segments.size());
  // Each is a quarter of what is left of 32, rounded down.
  EXPECT_EQ(segments, (std::vector<Index>{8, 6, 4, 3, 2, 2, 1, 1, 1, 1, 1, 1, 1}));
}

TEST(Plan, ABlockOfACallersHeadsIsNoMoreThanCanBeFetchedAhead) {
  const Layer spec{.kv_heads = 32, .head_dim = 128};
  const CheckedLayer layer(spec);
  const CallerKeys caller;
  const std::array sequences{SequenceView{.places = {4095, 4096}}};
  const Problem problem{{.layer = layer, .sequences = sequences, .caller = &caller},
                        PageFormat(spec, PanelOrder::bands)};
  Plan plan;
  plan.make(problem, 1);
  // A head's page is 32 KiB, and 512 KiB are fetched ahead.
  ASSERT_EQ(plan.tasks.size(), 2);
  EXPECT_EQ(plan.tasks[0].block.kv_heads.size(), 16);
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
}  // namespace sinkwell::cpu
