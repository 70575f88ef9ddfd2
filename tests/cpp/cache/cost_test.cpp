// A call costs its own job, whatever else the cache holds. This program has a copy of src/cache in
// which the compiler counts every basic block that runs, so nothing is timed.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "sinkwell/sinkwell.h"

namespace {
std::int64_t blocks_run = 0;
}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the compiler's name
extern "C" void __sanitizer_cov_trace_pc() { ++blocks_run; }

namespace sinkwell::test {
namespace {

using Index = std::int64_t;
using Text = std::vector<Index>;
using Layers = std::vector<std::optional<Layer>>;

template <class Call>
Index work_of(const Call& call) {
  const Index before = blocks_run;
  static_cast<void>(call());
  return blocks_run - before;
}

/// The work at ten times the size, over that at `size`.
double growth(Index size, const std::function<Index(Index)>& work) {
  return static_cast<double>(work(10 * size)) / static_cast<double>(work(size));
}

// Maps and heaps add a logarithm.
constexpr double kSame = 1.5;
constexpr double kLinear = 12;

Text counting(Index length, Index first = 0) {
  Text text(length);
  std::iota(text.begin(), text.end(), first);
  return text;
}

Text joined(Text head, const Text& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

Layer full() { return {.kv_heads = 1, .head_dim = 1, .storage = Storage::f32}; }

Layer windowed(Index sinks = 0) {
  return {
      .kv_heads = 1, .head_dim = 1, .window = 16, .sink_tokens = sinks, .storage = Storage::f32};
}

Layer chunked() { return {.kv_heads = 1, .head_dim = 1, .chunk = 24, .storage = Storage::f32}; }

struct World {
  explicit World(const Layers& model, std::optional<Index> pages = std::nullopt,
                 const PrefixOptions& options = {.interval = 32})
      : layers(std::ssize(model)),
        cache(model, {.max_bytes = pages ? std::optional(*pages * page_bytes()) : std::nullopt}),
        index(cache, options) {}

  static Index page_bytes() {
    Cache one({full()});
    Sequence sequence = one.new_sequence();
    return one.bytes_needed({{sequence, 1}});
  }

  /// Returns the work of the commit.
  Index grow(Sequence& sequence, Index length) {
    const Index tokens = length - sequence.length();
    const std::vector<float> in(tokens);
    std::vector<float> out(tokens);
    const auto given = ConstTensor::dense(in.data(), DType::f32, {tokens, 1, 1});
    Step step = cache.step({{sequence, tokens}});
    for (Index layer = 0; layer < layers; ++layer) {
      attention({.step = step,
                 .layer = layer,
                 .query = given,
                 .key = given,
                 .value = given,
                 .out = Tensor::dense(out.data(), DType::f32, {tokens, 1, 1})});
    }
    return work_of([&] { step.commit(); });
  }

  Sequence serve(const Text& text, const std::string& name_space = {}) {
    Sequence sequence = index.lookup(text, name_space);
    grow(sequence, std::ssize(text));
    index.insert(sequence, text, name_space);
    return sequence;
  }

  /// The work of a step that needs so many pages of each layer beyond those that are vacant.
  Index evict(Index pages) {
    const Index vacant = cache.bytes_available().value_or(0) - index.stats().idle_bytes;
    Sequence filler = cache.new_sequence();
    Sequence sequence = cache.new_sequence();
    const Step filling = cache.step({{filler, vacant / page_bytes() / layers * 64 - 128}});
    const Index before = index.stats().idle_bytes;
    const Index work = work_of([&] { return cache.step({{sequence, (pages + 2) * 64}}); });
    EXPECT_LT(index.stats().idle_bytes, before);
    return work;
  }

  Index layers;
  Cache cache;
  PrefixIndex index;
};

class Cost : public testing::TestWithParam<Layers> {};

TEST_P(Cost, OfALookupOrAnInsertIsTheSameAmongMoreEntriesAndNamespaces) {
  const Text prompt = counting(50);
  const auto work = [&](Index entries) {
    World world(GetParam());
    for (Index i = 0; i < entries; ++i) {
      world.serve(joined(prompt, counting(40, 1000 + i)));
      world.serve(counting(3), std::to_string(i));
    }
    const Text fresh = joined(prompt, counting(40, -100));
    return std::pair(work_of([&] { return world.index.lookup(fresh); }),
                     work_of([&] { return world.serve(fresh); }));
  };
  const auto [few, many] = std::pair(work(50), work(500));
  EXPECT_LT(many.first, kSame * few.first);
  EXPECT_LT(many.second, kSame * few.second);
}

TEST_P(Cost, OfAShortLookupIsTheSameInALongerEntry) {
  const auto work = [&](Index length) {
    World world(GetParam(), std::nullopt, {.interval = std::nullopt});
    world.serve(counting(length));
    return work_of([&] { return world.index.lookup(counting(10)); });
  };
  EXPECT_LT(growth(1000, work), kSame);
}

TEST_P(Cost, OfCheckpointsAndTheirInsertIsLinearInTheTokens) {
  const auto work = [&](Index length) {
    World world(GetParam());
    Sequence sequence = world.cache.new_sequence();
    for (Index mark = 5; mark < length; mark += 20) world.index.mark(sequence, mark);
    return std::array{world.grow(sequence, length),
                      work_of([&] { return world.index.insert(sequence, counting(length)); }),
                      work_of([&] { return world.index.lookup(counting(length)); }),
                      work_of([&] { world.index.clear(); })};
  };
  const auto [few, many] = std::pair(work(1000), work(10'000));
  for (std::size_t i = 0; i < few.size(); ++i) EXPECT_LT(many[i], 1.25 * kLinear * few[i]) << i;
  EXPECT_LT(many[1], kLinear * few[1]);
}

TEST_P(Cost, OfClearingAroundAPinIsLinearInTheTokens) {
  const auto work = [&](Index length) {
    World world(GetParam());
    Sequence sequence = world.cache.new_sequence();
    for (Index mark = 5; mark < length; mark += 20) world.index.mark(sequence, mark);
    world.grow(sequence, length);
    world.index.insert(sequence, counting(length));
    const PrefixPin pin = world.index.pin(counting(length));
    EXPECT_EQ(pin.length(), length);
    return work_of([&] { world.index.clear(); });
  };
  EXPECT_LT(growth(1000, work), kSame * kLinear);
}

TEST_P(Cost, OfAnEvictionIsTheSameAmongMoreEntriesThatAreMostlyInUse) {
  const auto work = [&](Index entries) {
    World world(GetParam(), 20 * entries);
    std::vector<Sequence> live;
    live.reserve(entries);
    for (Index i = 0; i < entries; ++i) live.push_back(world.serve(counting(10, 100 * i)));
    for (Index i = 1; i <= 8; ++i) world.serve(counting(10, -100 * i));
    return world.evict(4);
  };
  EXPECT_LT(growth(50, work), kSame);
}

TEST_P(Cost, OfEvictingATailIsTheSameInALongerEntry) {
  const auto work = [&](Index length) {
    World world(GetParam(), length / 8);
    world.serve(counting(length));
    return world.evict(4);
  };
  EXPECT_LT(growth(1024, work), kSame);
}

INSTANTIATE_TEST_SUITE_P(Layers, Cost,
                         testing::Values(Layers{full()}, Layers{windowed()}, Layers{chunked()},
                                         Layers{full(), windowed(4)}));

TEST(Costs, AStreamGoesOnAndForksAtTheSameCostAfterMoreCheckpointsAndMarks) {
  const auto work = [](Index length) {
    World world({windowed()});
    Sequence sequence = world.cache.new_sequence();
    for (Index mark = 32; mark < length; mark += 32) world.index.mark(sequence, mark);
    world.grow(sequence, length);
    return work_of([&] {
      world.grow(sequence, length + 32);
      sequence.rewind(0);
      return sequence.fork();
    });
  };
  EXPECT_LT(growth(1280, work), kSame);
}

TEST(Costs, MakingRoomForManySequencesIsLinearInThem) {
  const auto work = [](Index count) {
    World world({full()}, count);
    for (Index i = 0; i < count; ++i) world.serve({i});
    std::vector<Sequence> sequences;
    std::vector<StepEntry> entries;
    sequences.reserve(count);
    entries.reserve(count);
    for (Index i = 0; i < count; ++i) {
      entries.push_back({sequences.emplace_back(world.cache.new_sequence()), 1});
    }
    return work_of([&] { return world.cache.step(entries); });
  };
  EXPECT_LT(growth(100, work), kSame * 10);
}

TEST(Costs, AcceptIsTheSameInAnyOrder) {
  Cache cache({full()});
  std::vector<Sequence> sequences;
  std::vector<StepEntry> entries;
  sequences.reserve(300);
  entries.reserve(300);
  for (Index i = 0; i < 300; ++i) {
    entries.push_back({sequences.emplace_back(cache.new_sequence()), 2});
  }
  Step step = cache.step(entries);
  const auto accept_all = [&] {
    for (const Sequence& sequence : sequences) step.accept(sequence, 1);
  };
  const Index in_order = work_of(accept_all);
  std::ranges::shuffle(sequences, std::mt19937(1));
  EXPECT_GT(in_order, 300);
  EXPECT_EQ(work_of(accept_all), in_order);
}

}  // namespace
}  // namespace sinkwell::test
