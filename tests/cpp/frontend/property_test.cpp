// Random layers, batches, chunkings, thread counts, aborts, rewinds and forks, against float64 and
// against the bits of one plain pass.
#include <algorithm>
#include <cmath>
#include <iterator>
#include <list>

#include "dice.h"
#include "driver.h"
#include "reference.h"

namespace sinkwell::test {
namespace {

/// A sequence, and all that it should hold.
struct Stream {
  Sequence sequence;
  Tokens history = {};
  /// Of the layer that stores, and of the one that shares it with other options.
  std::array<Results, 2> results = {};
  Index longest = 0;
};

class Scenario {
 public:
  explicit Scenario(int seed)
      : dice_(seed),
        layer_(random_layer(dice_)),
        heads_(layer_.kv_heads * dice_.pick({1, 1, 2, 3, 4, 7})),
        options_{random_options(dice_, heads_), random_options(dice_, heads_)},
        reserve_(dice_.pick({0, 1, 10, 100})),
        most_tokens_(dice_.pick({9, 150, 150, 900})),
        cache_({layer_, std::nullopt, sharing(layer_)},
               {.rewind = reserve_, .device = tested_device()}) {}

  void play() {
    streams_.push_back({cache_.new_sequence()});
    for (int move = 0; move < 30 && !testing::Test::HasFailure(); ++move) {
      set_threads(dice_.pick({1, 2, 3, 8}));
      const auto chosen = std::next(streams_.begin(), dice_.between(0, std::ssize(streams_) - 1));
      const Index kind = dice_.between(0, 11);
      if (kind == 0) add_stream(*chosen);
      if (kind == 1 && streams_.size() > 1) retire(chosen);
      if (kind == 2) rewind(*chosen, dice_.between(0, std::min<Index>(200, rewindable(*chosen))));
      if (kind == 3) reject_poison(*chosen);
      if (kind > 3) step();
      check_memory();
    }
    while (!streams_.empty()) retire(streams_.begin());
    EXPECT_EQ(cache_.bytes_in_use(), 0);
  }

 private:
  static Layer sharing(Layer layer) {
    layer.shares = 0;
    return layer;
  }

  [[nodiscard]] Index rewindable(const Stream& stream) const {
    const Index length = std::ssize(stream.history);
    const Index allowed = stream.sequence.rewindable();
    EXPECT_EQ(stream.sequence.length(), length);
    EXPECT_TRUE(allowed == length || allowed == length - (stream.longest - reserve_));
    return allowed;
  }

  void add_stream(const Stream& parent) {
    if (streams_.size() >= 3) return;
    streams_.push_back(dice_.one_in(3) ? Stream{cache_.new_sequence()}
                                       : Stream{parent.sequence.fork(), parent.history,
                                                parent.results, parent.longest});
  }

  static void rewind(Stream& stream, Index tokens) {
    stream.sequence.rewind(tokens);
    stream.history.resize(stream.history.size() - tokens);
    for (Results& results : stream.results) results.resize(stream.history.size());
  }

  /// Leaves NaN in the slots that follow the sequence, by an abort or by a rewind.
  void reject_poison(Stream& stream) {
    const bool commit = reserve_ > 0 && dice_.one_in(2);
    const Index count = dice_.between(1, commit ? reserve_ : 70);
    const Index length = std::ssize(stream.history);
    const Index before = cache_.bytes_in_use();
    if (commit && std::max(stream.longest, length + count) - reserve_ > length) return;
    Step step = cache_.step({{stream.sequence, count}});
    attend(step, 0, constant_tokens(layer_, count, kNan, kNan));
    if (commit) {
      step.commit();
      stream.longest = std::max(stream.longest, length + count);
      stream.sequence.rewind(count);
    } else {
      step.abort();
      EXPECT_EQ(cache_.bytes_in_use(), before);
    }
  }

  void step() {
    std::vector<StepEntry> entries;
    Tokens tokens;
    for (Stream& stream : streams_) {
      const Index most = stream.history.size() > 2200 || dice_.one_in(2) ? 2 : most_tokens_;
      const Index count = dice_.between(0, most);
      entries.push_back({stream.sequence, count});
      for (Token& token : random_tokens(layer_, heads_, count, dice_.engine())) {
        for (auto* part : {&token.query, &token.key, &token.value}) make_exact(*part);
        tokens.push_back(token);
        stream.history.push_back(token);
      }
      stream.longest = std::max(stream.longest, std::ssize(stream.history));
    }
    const Index expected_bytes = cache_.bytes_in_use() + cache_.bytes_needed(entries);
    Step step = cache_.step(entries);
    EXPECT_EQ(cache_.bytes_in_use(), expected_bytes);
    for (const Index which : {0, 1}) {
      const Results results = attend(step, 2 * which, tokens, options_[which]);
      auto next = results.begin();
      for (Stream& stream : streams_) {
        Results& own = stream.results[which];
        while (own.size() < stream.history.size()) own.push_back(*next++);
        if (!own.empty()) check_against_float64(stream, which, std::ssize(own) - 1);
      }
    }
    step.commit();
  }

  void check_against_float64(const Stream& stream, Index which, Index position) const {
    SCOPED_TRACE(testing::Message() << "position " << position);
    const Result<double> expected = reference(layer_, options_[which], stream.history, position);
    const Result<float>& found = stream.results[which][position];
    for (std::size_t i = 0; i < found.out.size(); ++i) {
      ASSERT_NEAR(found.out[i], expected.out[i], tolerance(layer_)) << "element " << i;
    }
    for (std::size_t i = 0; i < found.lse.size(); ++i) {
      ASSERT_NEAR(found.lse[i], expected.lse[i], tolerance(layer_)) << "lse " << i;
    }
  }

  void retire(std::list<Stream>::iterator stream) {
    set_threads(1);
    for (const Index which : {0, 1}) {
      const Results plain = run(layer_, stream->history, 1 << 20, options_[which]);
      EXPECT_TRUE(same_bits(stream->results[which], plain));
      for (int i = 0; i < 5 && !plain.empty(); ++i) {
        check_against_float64(*stream, which, dice_.between(0, std::ssize(plain) - 1));
      }
    }
    stream->sequence.free();
    streams_.erase(stream);
  }

  void check_memory() {
    if (!layer_.window && !layer_.chunk) return;
    Sequence empty = cache_.new_sequence();
    const Index page = cache_.bytes_needed({{empty, 1}});
    const Index held = layer_.sink_tokens + layer_.window.value_or(layer_.chunk.value_or(0));
    EXPECT_LE(cache_.bytes_in_use(),
              std::ssize(streams_) * ((held + reserve_) * page / 64 + 3 * page));
  }

  Dice dice_;
  Layer layer_;
  Index heads_;
  std::array<Options, 2> options_;
  Index reserve_;
  Index most_tokens_;
  Cache cache_;
  std::list<Stream> streams_;
};

class RandomScenario : public testing::TestWithParam<int> {
  void TearDown() override { set_threads(std::nullopt); }
};

TEST_P(RandomScenario, MatchesFloat64AndTheBitsOfOnePass) { Scenario(GetParam()).play(); }

INSTANTIATE_TEST_SUITE_P(Seeds, RandomScenario, seeds(180));

}  // namespace
}  // namespace sinkwell::test
