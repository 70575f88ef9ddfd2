// Memory that goes back: to the system, and to a host's allocator.
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <new>
#include <numeric>
#include <stdexcept>
#include <thread>
#include <utility>

#include "driver.h"

namespace sinkwell::test {
namespace {

// 64 tokens x 2 heads x (16 + 16) channels x 4 bytes.
constexpr Index kF32Page = 16384;

Layer in_f32(Index heads = 2) {
  return {.kv_heads = heads, .head_dim = 16, .storage = Storage::f32};
}

/// The mean of all the sequence's positions and the next, if `probe_tokens` are all that it holds.
float next_mean(Cache& cache, Sequence& sequence) {
  return feed(cache, sequence, probe_tokens(in_f32(), sequence.length(), 1))[0].out[0];
}

Sequence probed(Cache& cache, Index tokens) {
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(in_f32(), 0, tokens));
  return sequence;
}

/// A host that counts what it has lent, and spoils what comes back.
class HostsAllocator : public testing::Test {
 protected:
  void TearDown() override { EXPECT_EQ(lent, 0); }

  /// The allocator is gone when this returns, so the cache must have copied it.
  Cache cache_of(const std::vector<std::optional<Layer>>& layers, CacheOptions options = {}) {
    const PageAllocator allocator{std::bind_front(&HostsAllocator::allocate, this),
                                  std::bind_front(&HostsAllocator::deallocate, this)};
    options.allocator = &allocator;
    return Cache(layers, options);
  }

  void* allocate(Index bytes, Index alignment) {
    ++calls;
    if (lent + bytes > room) return when_full();
    std::vector<std::byte> block(bytes + 2 * alignment, std::byte{0xff});
    std::byte* memory = block.data() + alignment -
                        reinterpret_cast<std::uintptr_t>(block.data()) % alignment + skew;
    blocks[memory] = {bytes, std::move(block)};
    lent += bytes;
    return memory;
  }

  void deallocate(void* memory, Index bytes) {
    EXPECT_EQ(std::exchange(blocks.at(memory).first, 0), bytes);
    std::memset(memory, 0xff, bytes);
    lent -= bytes;
    if (throws_at_deallocate) throw std::runtime_error("deallocate");
  }

  Index lent = 0;
  Index calls = 0;
  Index room = kMaxLength;
  Index skew = 0;
  bool throws_at_deallocate = false;
  std::function<void*()> when_full = [] { return nullptr; };
  std::map<void*, std::pair<Index, std::vector<std::byte>>> blocks;
};

TEST_F(HostsAllocator, TrimReturnsAllButThePagesOfSequencesStepsAndTheIndex) {
  Cache cache = cache_of({in_f32()});
  PrefixIndex index(cache);
  std::vector<Index> text(129);
  std::iota(text.begin(), text.end(), 0);
  Sequence live = probed(cache, 100);
  Sequence gone = probed(cache, 300);
  Sequence indexed = probed(cache, 128);
  index.insert(indexed, std::span(text).first(128));
  indexed.free();
  Sequence stepping = probed(cache, 60);
  Sequence twin = stepping.fork();
  Step step = cache.step({{stepping, 10}});
  twin.free();  // Only an abort needs the page that the two shared.
  gone.free();
  EXPECT_EQ(lent, (2 + 5 + 2 + 3) * kF32Page);
  cache.trim();
  EXPECT_EQ(lent, (2 + 2 + 3) * kF32Page);

  EXPECT_FLOAT_EQ(attend(step, 0, probe_tokens(in_f32(), 60, 10)).back().out[0], 34.5);
  step.abort();
  EXPECT_FLOAT_EQ(next_mean(cache, stepping), 30);
  EXPECT_FLOAT_EQ(next_mean(cache, live), 50);
  Sequence found = index.lookup(text);
  EXPECT_FLOAT_EQ(next_mean(cache, found), 64);
}

TEST_F(HostsAllocator, ASteadyRingAsksForNothing) {
  Layer ring = in_f32();
  ring.window = 100;
  Cache cache = cache_of({ring});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(ring, 0, 200), 1);
  EXPECT_EQ(calls, 3);
  feed(cache, sequence, probe_tokens(ring, 200, 200), 1);
  EXPECT_EQ(calls, 3);
}

TEST_F(HostsAllocator, ASequenceKeepsItsPagesAfterTheCacheHasGone) {
  Sequence sequence = [&] {
    Cache cache = cache_of({in_f32()});
    return probed(cache, 1);
  }();
  EXPECT_EQ(lent, kF32Page);
}

TEST_F(HostsAllocator, LendsNoMoreThanMaxBytesToPagesOfTwoSizes) {
  Layer ring = in_f32();
  ring.window = 1;
  room = 12 * kF32Page;
  Cache cache = cache_of({ring, in_f32(4)}, {.max_bytes = room});
  Sequence sequence = cache.new_sequence();
  const auto grow = [&](Index tokens) {
    Step step = cache.step({{sequence, tokens}});
    attend(step, 0, probe_tokens(ring, sequence.length(), tokens));
    const Results results = attend(step, 1, probe_tokens(in_f32(4), sequence.length(), tokens));
    step.commit();
    return results.back().out[0];
  };
  grow(256);
  EXPECT_EQ(lent, room);
  EXPECT_FLOAT_EQ(grow(1), 128);  // Two of the ring's free pages make way for a larger one.
  EXPECT_EQ(lent, room);
}

TEST_F(HostsAllocator, AFailureChangesNothing) {
  Cache cache = cache_of({in_f32()});
  Sequence sequence = probed(cache, 100);
  const Sequence fork = sequence.fork();
  const std::vector<std::byte> saved = sequence.to_bytes();
  const auto expect_refusal = [&]<class Refusal>(const Refusal& /*kind*/, std::string_view words) {
    EXPECT_TRUE(refuses<Refusal>(words, [&] { return cache.step({{sequence, 100}}); }));
    EXPECT_TRUE(refuses<Refusal>(words, [&] { return cache.load(saved); }));
    EXPECT_EQ(cache.bytes_in_use(), 2 * kF32Page);
    EXPECT_EQ(sequence.to_bytes(), saved);
    cache.trim();
    EXPECT_EQ(lent, 2 * kF32Page);
  };
  room = 3 * kF32Page;
  expect_refusal(CapacityError("", 0), "memory ran out");
  when_full = []() -> void* { throw std::bad_alloc(); };
  expect_refusal(CapacityError("", 0), "memory ran out");
  when_full = []() -> void* { throw std::domain_error("the host's own"); };
  expect_refusal(std::domain_error(""), "the host's own");
  room = kMaxLength;
  skew = 16;
  expect_refusal(ArgumentError(""), "16 past a multiple of 64");
  skew = 0;
  EXPECT_FLOAT_EQ(next_mean(cache, sequence), 50);
}

TEST_F(HostsAllocator, AnExceptionFromDeallocateIsIgnored) {
  Cache cache = cache_of({in_f32()});
  probed(cache, 100);
  throws_at_deallocate = true;
  cache.trim();
  EXPECT_EQ(lent, 0);
}

TEST_F(HostsAllocator, NeedsBothFunctions) {
  const PageAllocator half{.allocate = [](Index, Index) { return nullptr; }, .deallocate = {}};
  EXPECT_TRUE(refuses<ArgumentError>("has no deallocate",
                                     [&] { return Cache({in_f32()}, {.allocator = &half}); }));
}

TEST(Trim, KeepsTheBitsOfPagesThatLieBetweenFreeOnes) {
  // Its pages are no multiple of the system's.
  const Layer layer{.kv_heads = 3, .head_dim = 24, .storage = Storage::int8};
  Cache cache({layer});
  std::mt19937 random(1);
  Sequence kept = cache.new_sequence();
  Sequence freed = cache.new_sequence();
  for (Index pages = 1; pages < 6; ++pages) {
    feed(cache, kept, random_tokens(layer, 3, 64, random));
    feed(cache, freed, constant_tokens(layer, 64 * pages, 0, 0));
  }
  const std::vector<std::byte> saved = kept.to_bytes();
  freed.free();
  cache.trim();
  EXPECT_EQ(kept.to_bytes(), saved);
  EXPECT_EQ(cache.load(saved).to_bytes(), saved);
  EXPECT_EQ(kept.to_bytes(), saved);
}

TEST(Threads, TrimAndNewPagesLeaveAttentionOnAnotherThreadAlone) {
  Cache cache({in_f32()});
  Sequence sequence = probed(cache, 100);
  std::thread other([&] {
    Sequence growing = cache.new_sequence();
    for (Index pages = 1; pages < 200; ++pages) {
      cache.step({{growing, 64 * pages}}).abort();
      cache.trim();
    }
  });
  for (Index position = 100; position < 400; ++position) {
    EXPECT_FLOAT_EQ(next_mean(cache, sequence), static_cast<float>(position) / 2);
  }
  other.join();
}

}  // namespace
}  // namespace sinkwell::test
