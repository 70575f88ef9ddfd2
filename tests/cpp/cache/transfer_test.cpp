#include <algorithm>
#include <atomic>
#include <thread>

#include "sinkwell/detail/transfers.h"
#include "texts.h"

namespace sinkwell::test {
namespace {

using detail::Copied;
using detail::Transfer;
using detail::Transfers;
using Entries = std::vector<std::vector<std::byte>>;

/// Empty if a page has given way, or is being written to.
Entries copied_out(const Transfers& transfers, const Transfer& transfer) {
  Entries entries;
  for (const detail::PageRun run : transfer.runs()) {
    entries.emplace_back(transfers.bytes_of(run));
    if (transfer.copy_out(entries.size() - 1, entries.back()) != Copied::done) return {};
  }
  return entries;
}

Entries entries_of(Index length) {
  Cache cache({full()});
  PrefixIndex index(cache);
  remember(cache, index, counting(length));
  const Transfers transfers(index);
  return copied_out(transfers, transfers.from_checkpoints(counting(length), "").front());
}

TEST(Pin, MatchForetellsALookupAndAPinOutlastsEvictionAndClear) {
  Cache cache({full()}, {.max_bytes = 6 * kPage});
  PrefixIndex index(cache, {.max_bytes = 5 * kPage});
  remember(cache, index, counting(256));
  const PrefixMatch match = index.match(leaving_at(130));
  EXPECT_EQ(std::tie(match.length, match.bytes_needed), std::tuple(130, 3 * kPage));
  PrefixPin pin = index.pin(counting(130));
  EXPECT_EQ(index.match(leaving_at(130)).bytes_needed, 0);
  remember(cache, index, counting(192, 1000));
  EXPECT_EQ(index.match(counting(256)).length, 192);  // the pinned pages
  EXPECT_EQ(index.match(counting(256, 1000)).length, 128);
  index.clear();
  EXPECT_EQ(index.lookup(counting(256)).length(), pin.length());
  pin.release();
  index.clear();
  EXPECT_EQ(std::tuple(pin.length(), index.stats().bytes, cache.bytes_in_use()),
            std::tuple(0, 0, 0));
}

TEST(Transfer, ALoadSharesWhatMemoryHasAndIsFoundOnlyWhenItIsWhole) {
  const Entries entries = entries_of(200);
  Cache cache({full()});
  PrefixIndex index(cache);
  remember(cache, index, counting(150));
  const Text text = counting(200);
  Transfer load = Transfers(index).to_checkpoint({text, "", 199}, {});
  ASSERT_EQ(load.runs().size(), 2U);
  EXPECT_EQ(load.copy_in(0, entries[2]), Copied::done);
  EXPECT_THROW(load.publish(), StateError);
  EXPECT_THROW(static_cast<void>(load.copy_in(1, entries[2])), ArgumentError);
  EXPECT_EQ(index.match(counting(201)).length, 150);
  EXPECT_EQ(load.copy_in(1, entries[3]), Copied::done);
  EXPECT_TRUE(load.publish());
  EXPECT_EQ(index.stats().bytes, 5 * kPage);
  Sequence hit = index.lookup(counting(201));
  EXPECT_FLOAT_EQ(grow(cache, hit, 201), 100);
}

TEST(Transfer, ALoadGivesWayToAStepAndMayOutliveTheIndex) {
  const Entries entries = entries_of(128);
  Cache cache({full()}, {.max_bytes = 2 * kPage});
  std::optional<PrefixIndex> index(std::in_place, cache);
  const Transfers transfers(*index);
  const Text text = counting(128);
  Transfer load = transfers.to_checkpoint({text, "", 127}, {});
  Sequence sequence = cache.new_sequence();
  EXPECT_FLOAT_EQ(grow(cache, sequence, 11), 5);
  EXPECT_EQ(load.copy_in(0, entries[0]), Copied::evicted);
  EXPECT_FALSE(load.publish());
  index.reset();
  EXPECT_FALSE(load.publish());
  EXPECT_THROW(static_cast<void>(transfers.plan({text, "", 127})), StateError);
}

TEST(Transfer, AThreadCopiesWholePagesOrNoneWhileStepsAppendOverwriteAndEvict) {
  const Entries expected = entries_of(100);
  for (const Index pages : {2, 3}) {
    Cache cache({full()}, {.max_bytes = pages * kPage});
    PrefixIndex index(cache);
    const Transfers transfers(index);
    std::atomic<int> copies = 0;
    const std::jthread writer([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        for (const Transfer& transfer : transfers.from_checkpoints(counting(100), "")) {
          const Entries entries = copied_out(transfers, transfer);
          if (entries.empty() || transfer.length() != 100) continue;
          // A shorter checkpoint may have listed the first page.
          EXPECT_TRUE(std::equal(entries.rbegin(), entries.rend(), expected.rbegin()));
          ++copies;
        }
        std::this_thread::yield();
      }
    });
    while (copies < 20) {
      Sequence sequence = cache.new_sequence();
      grow(cache, sequence, 100);
      index.insert(sequence, counting(100));
      std::this_thread::yield();
      grow(cache, sequence, 101);
      sequence.rewind(30);
      feed(cache, sequence, probe_tokens(full(), 500, 40), kMaxLength, {}, 1);
    }
  }
}

}  // namespace
}  // namespace sinkwell::test
