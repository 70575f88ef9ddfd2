// `make test-threads` also runs these under ThreadSanitizer.
#include <atomic>
#include <iterator>
#include <thread>

#include "model.h"

namespace sinkwell::test {
namespace {

template <class Work>
void on_threads(int count, const Work& work) {
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
  for (std::thread& thread : threads) thread.join();
}

class SeveralThreads : public testing::TestWithParam<int> {
  void SetUp() override { set_threads(3); }
  void TearDown() override { set_threads(std::nullopt); }
};

TEST_P(SeveralThreads, StepForkSaveAndLookUpInOneCache) {
  Dice shared(GetParam());
  const Model model(shared);
  const Text start = continued({}, 90, shared);
  Cache cache(model.layers, {.rewind = 8});
  PrefixIndex index(cache, {.interval = 50, .max_bytes = 1 << 18});
  Sequence parent = cache.new_sequence();
  model.feed(cache, parent, start, 100);
  on_threads(4, [&](int thread) {
    Dice dice(2 * GetParam() + thread / 2);  // Each two of them write the same texts.
    Text text = start;
    Sequence own = parent.fork();
    for (int round = 0; round < 6; ++round) {
      text = continued(text, dice.between(1, 80), dice);
      EXPECT_TRUE(model.agrees(text, model.feed(cache, own, text, dice.pick({1, 7, 200}))));
      index.insert(own, text);
      cache.step({{own, 70}}).abort();
      const Index kind = dice.between(0, 3);
      if (kind == 0) own = cache.load(own.to_bytes());
      if (kind == 1) own = cache.load(parent.to_bytes());
      if (kind == 2) own = index.lookup(text);
      if (kind == 3) own.rewind(std::min<Index>(own.rewindable(), 5));
      if (kind == 1) text = start;
    }
  });
  parent.free();
  EXPECT_EQ(cache.bytes_in_use(), 0);
}

TEST_P(SeveralThreads, ThatRaceForOneSequenceOrStepAreRefusedButOne) {
  const Layer layer{.kv_heads = 1, .head_dim = 16, .window = 20, .storage = Storage::f32};
  Cache cache({layer});
  Sequence sequence = cache.new_sequence();
  std::atomic<Index> committed = 0;
  const auto succeeds = [](const auto& call) {
    try {
      call();
    } catch (const StateError&) {
      return false;
    }
    return true;
  };
  const auto finish = [&](Step& step) {
    const Index first = step.positions()[0];
    succeeds([&] { attend(step, 0, probe_tokens(layer, first, 3)); });
    if (succeeds([&] { step.commit(); })) committed += 3;
  };
  on_threads(3, [&](int /*thread*/) {
    for (int round = 0; round < 30; ++round) {
      succeeds([&] {
        Step step = cache.step({{sequence, 3}});
        on_threads(2, [&](int /*helper*/) { finish(step); });
      });
      succeeds([&] { static_cast<void>(sequence.fork()); });
    }
  });
  feed(cache, sequence, probe_tokens(layer, committed, 18));
  ASSERT_EQ(sequence.length(), committed + 18);
  const Index last = sequence.length();
  const Index first = std::max<Index>(0, last - 19);
  EXPECT_EQ(feed(cache, sequence, probe_tokens(layer, last, 1))[0].out[0],
            static_cast<float>(first + last) / 2);
}

INSTANTIATE_TEST_SUITE_P(Seeds, SeveralThreads, seeds(10));

}  // namespace
}  // namespace sinkwell::test
