// Each allocation of a call is made to fail in turn: by itself, and with all that follow it.
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <functional>
#include <iostream>
#include <numeric>
#include <thread>

#include "allocator.h"
#include "sinkwell/detail/transfers.h"
#include "sinkwell/sinkwell.h"

namespace sinkwell::test {
namespace {

using Index = std::int64_t;
using Bytes = std::vector<std::byte>;

constexpr Index kHeads = 4;
constexpr Index kDim = 16;
constexpr Index kMostTokens = 200;

std::vector<std::optional<Layer>> layers() {
  const Layer ring{.kv_heads = 2, .head_dim = kDim, .window = 70, .sink_tokens = 3, .rope = Rope{}};
  Layer sharing = ring;
  sharing.shares = 0;
  const Layer recalling{
      .kv_heads = 2, .head_dim = kDim, .window = 20, .storage = Storage::int8, .recall = 16};
  return {ring, recalling, sharing};
}

const std::vector<float>& inputs() {
  static const std::vector<float> kInputs = [] {
    std::vector<float> in(kMostTokens * kHeads * kDim);
    for (std::size_t i = 0; i < in.size(); ++i) in[i] = static_cast<float>(i * i % 31) / 16 - 1;
    return in;
  }();
  return kInputs;
}

/// A wrapped sequence and its fork, which share a page that is partly full.
struct World {
  /// There are thousands, so only the first computes its history. The others load it.
  explicit World(Bytes history = {}) : saved(std::move(history)) {
    std::iota(text.begin(), text.end(), 0);
    if (saved.empty()) {
      Step step = cache.step({{a, 150}});
      attend_all(step, 150);
      step.commit();
      saved = a.to_bytes(notes);
    }
    a = cache.load(saved);
    index.insert(a, std::span(text).first(150));
    b = a.fork();
  }

  void attend_all(Step& step, Index tokens) {
    const std::vector<float>& in = inputs();
    out.resize(in.size());
    for (Index layer = 0; layer < 3; ++layer) {
      const auto stored = ConstTensor::dense(in.data(), DType::f32, {tokens, 2, kDim});
      attention({.step = step,
                 .layer = layer,
                 .query = ConstTensor::dense(in.data(), DType::f32, {tokens, kHeads, kDim}),
                 .key = layer < 2 ? std::optional(stored) : std::nullopt,
                 .value = layer < 2 ? std::optional(stored) : std::nullopt,
                 .out = Tensor::dense(out.data(), DType::f32, {tokens, kHeads, kDim})});
    }
  }

  /// All that a failed call must leave as it was.
  [[nodiscard]] auto state() const {
    return std::tuple(a.to_bytes(), b.to_bytes(), cache.bytes_in_use(), saved);
  }

  Cache cache{layers(), {.rewind = 8}};
  PrefixIndex index{cache, {.interval = 64}};
  Sequence a = cache.new_sequence();
  Sequence b = cache.new_sequence();
  std::vector<float> out;
  std::vector<Index> text = std::vector<Index>(kMostTokens);
  Metadata notes{{"a note that is too long for a short string", std::string(100, '"')}};
  Bytes saved;
};

struct Outcome {
  bool met_failure = false;
  bool threw = false;
};

/// On a new thread, which has no scratch yet, and gives its own back when it ends.
Outcome run(const std::function<void()>& call, Index first, Index failures) {
  Outcome outcome;
  std::thread([&] {
    const Index failing = Allocator::requests + first;
    Allocator::last_failure = failing + failures - 1;
    Allocator::first_failure = failing;
    try {
      call();
    } catch (const std::bad_alloc&) {
      outcome.threw = true;
    } catch (const CapacityError&) {
      outcome.threw = true;
    }
    Allocator::first_failure = Allocator::kNever;
    outcome.met_failure = Allocator::requests > failing;
  }).join();
  return outcome;
}

/// A call that fails must change nothing, and work when it is made again. One that does not fail
/// must do what it does with enough memory. Neither may leak.
void fail_each_allocation(const std::function<void(World&)>& call, Index threads = 1) {
  set_threads(threads);
  const Bytes history = World().saved;
  World expected(history);
  const auto before = expected.state();
  call(expected);
  const auto after = expected.state();
  Index first = 0;
  for (bool met_failure = true; met_failure && !testing::Test::HasFailure(); ++first) {
    for (const Index failures : {Index{1}, kMaxLength}) {
      const Index live = Allocator::live;
      {
        World world(history);
        const Outcome outcome = run([&] { call(world); }, first, failures);
        met_failure = outcome.met_failure;
        if (outcome.threw) {
          EXPECT_TRUE(world.state() == before) << "allocation " << first;
          call(world);
        }
        EXPECT_TRUE(world.state() == after) << "allocation " << first;
        EXPECT_TRUE(world.out == expected.out) << "allocation " << first;
        world.a.free();
        world.b.free();
        world.index.clear();
        EXPECT_EQ(world.cache.bytes_in_use() + world.index.stats().idle_bytes, 0);
      }
      EXPECT_EQ(Allocator::live, live) << "allocation " << first;
    }
  }
  EXPECT_GT(first, 1);
  std::cout << testing::UnitTest::GetInstance()->current_test_info()->name() << ": " << first - 1
            << " allocations\n";
}

TEST(OutOfMemory, InAStep) {
  const auto call = [](World& world) {
    Step step = world.cache.step({{world.a, 130}, {world.b, Tree({-1, 0, 0, 2})}});
    world.attend_all(step, 134);
    step.accept(world.b, {0, 2, 3});
    step.commit();
  };
  fail_each_allocation(call, 2);
}

TEST(OutOfMemory, InASpanAStoreAndASelection) {
  fail_each_allocation([](World& world) {
    Step step = world.cache.step({{world.a, 20, {{152, 160}}}});
    const auto stored = ConstTensor::dense(inputs().data(), DType::f32, {20, 2, kDim});
    const std::array<Index, 3> ids{0, 17, 12};
    world.out.resize(inputs().size());
    step.store({.layer = 1, .key = stored, .value = stored});
    attention({.step = step,
               .query = stored,
               .key = stored,
               .value = stored,
               .out = Tensor::dense(world.out.data(), DType::f32, {20, 2, kDim}),
               .select = Integers<3>{ids.data(), true, {20, 1, 3}, {0, 0, 1}},
               .select_block = 8});
    step.commit();
  });
}

TEST(OutOfMemory, InAReadAndATrim) {
  fail_each_allocation([](World& world) {
    world.out = world.a.read(1).keys;
    world.cache.trim();
  });
}

TEST(OutOfMemory, InAPinASwapAndALoad) {
  fail_each_allocation([](World& world) {
    const auto text = std::span(world.text).first(150);
    const PrefixPin pin = world.index.pin(text.first(147));
    const detail::Transfers transfers(world.index);
    static_cast<void>(transfers.from_checkpoints(text, ""));
    const detail::Transfer out = transfers.from_sequence(world.a, text, "");
    const detail::Wanted wanted{text, "other", out.oldest_query()};
    detail::Transfer to_sequence = transfers.to_sequence(wanted);
    detail::Transfer to_checkpoint = transfers.to_checkpoint(wanted, {});
    for (std::size_t run = 0; run < out.runs().size(); ++run) {
      Bytes bytes(transfers.bytes_of(out.runs()[run]));
      static_cast<void>(out.copy_out(run, bytes));
      for (detail::Transfer* in : {&to_sequence, &to_checkpoint}) {
        static_cast<void>(in->copy_in(run, bytes));
      }
    }
    to_checkpoint.publish();
    world.b = to_sequence.take_sequence();
  });
}

TEST(OutOfMemory, InAFork) {
  fail_each_allocation([](World& world) { world.b = world.a.fork(); });
}

TEST(OutOfMemory, InALoad) {
  fail_each_allocation([](World& world) {
    Metadata notes;
    Sequence loaded = world.cache.load(world.saved, &notes);
    if (notes == world.notes) world.b = std::move(loaded);
  });
}

TEST(OutOfMemory, InASave) {
  fail_each_allocation([](World& world) { world.saved = world.b.to_bytes(); });
}

TEST(OutOfMemory, ThroughAFile) {
  const std::filesystem::path folder = testing::TempDir() + "sinkwell-" + std::to_string(getpid());
  std::filesystem::create_directory(folder);
  const std::string path = folder / "saved.safetensors";
  fail_each_allocation([&](World& world) {
    world.a.save(path, world.notes);
    world.b = world.cache.load(path);
  });
  EXPECT_EQ(std::filesystem::remove_all(folder), 2) << "temporary files were left";
}

TEST(OutOfMemory, InThePrefixIndex) {
  fail_each_allocation([](World& world) {
    world.index.mark(world.a, 147);
    world.index.insert(world.a, std::span(world.text).first(147));
    world.b = world.index.lookup(std::span(world.text).first(148));
  });
}

TEST(OutOfMemory, InAnEvictionOnlyTheIndexLosesAnything) {
  set_threads(1);
  const Bytes history = World().saved;
  const Index budget = 2 * World(history).cache.bytes_in_use();
  Index first = 0;
  for (bool met_failure = true; met_failure; ++first) {
    const Index live = Allocator::live;
    {
      Cache cache(layers(), {.rewind = 8, .max_bytes = budget});
      PrefixIndex index(cache);
      std::vector<Index> text(151);
      Sequence sequence = cache.load(history);
      index.insert(sequence, std::span(text).first(150));
      sequence = cache.new_sequence();
      const auto call = [&] { cache.step({{sequence, 200}}).abort(); };
      met_failure = run(call, first, kMaxLength).met_failure;
      call();
      EXPECT_EQ(cache.bytes_in_use(), 0);
      EXPECT_EQ(index.stats().evictions, 1);
      // The sink tokens stay, if there is memory to note that.
      const Index found = index.lookup(text).length();
      EXPECT_TRUE(found == 3 || (met_failure && found == 0)) << "allocation " << first;
      EXPECT_EQ(index.stats().bytes > 0, found > 0);
    }
    EXPECT_EQ(Allocator::live, live) << "allocation " << first;
  }
  EXPECT_GT(first, 1);
}

TEST(OutOfMemory, InANewCache) {
  fail_each_allocation([](World& /*world*/) { static_cast<void>(Cache(layers()).new_sequence()); });
}

}  // namespace
}  // namespace sinkwell::test
