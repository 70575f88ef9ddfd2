// Random chains and trees, accepts and rewinds, against the bits of plain decoding in a cache that
// never sees a draft.
#include <algorithm>
#include <iterator>
#include <numeric>

#include "dice.h"
#include "driver.h"

namespace sinkwell::test {
namespace {

using Path = std::vector<Index>;

Path path_to(const Tree& tree, Index node) {
  Path path;
  for (; node >= 0; node = tree.parents()[node]) path.push_back(node);
  std::ranges::reverse(path);
  return path;
}

Tokens along(const Path& path, const Tokens& nodes) {
  Tokens tokens;
  for (const Index node : path) tokens.push_back(nodes[node]);
  return tokens;
}

Tree chain_of(Index nodes) {
  Path parents(nodes);
  std::iota(parents.begin(), parents.end(), -1);
  return Tree(parents);
}

/// One sequence's drafts. A chain is given to the cache as a count.
struct Drafts {
  bool is_chain;
  Tree tree;
  Tokens nodes;
  Path kept;
};

class Speculation {
 public:
  explicit Speculation(int seed)
      : dice_(seed),
        layer_(random_layer(dice_)),
        heads_(layer_.kv_heads * dice_.pick({1, 2, 3, 7})),
        options_(random_options(dice_, heads_)),
        reserve_(dice_.pick({0, 5, 70})),
        drafting_({layer_, sharing(layer_)}, {.rewind = reserve_, .device = tested_device()}),
        plain_({layer_}, {.rewind = reserve_, .device = tested_device()}) {}

  void play() {
    for (const Index length : {Index{0}, dice_.pick({2, 60, 1000})}) {
      Pair& pair = pairs_.emplace_back(Pair{drafting_.new_sequence(), plain_.new_sequence()});
      const Tokens prompt = random_tokens(layer_, heads_, length, dice_.engine());
      feed(drafting_, pair.drafting, prompt);
      feed(plain_, pair.plain, prompt);
    }
    for (int round = 0; round < 25 && !testing::Test::HasFailure(); ++round) {
      SCOPED_TRACE(testing::Message() << "round " << round);
      verify();
      Pair& pair = pairs_[dice_.between(0, 1)];
      if (dice_.one_in(4)) rewind(pair);
      if (dice_.one_in(12)) pairs_[0] = {pair.drafting.fork(), pair.plain.fork()};
      ASSERT_EQ(drafting_.bytes_in_use(), plain_.bytes_in_use());
    }
  }

 private:
  /// The same text in both caches.
  struct Pair {
    Sequence drafting;
    Sequence plain;
  };

  static Layer sharing(Layer layer) {
    layer.shares = 0;
    return layer;
  }

  void rewind(Pair& pair) {
    ASSERT_EQ(pair.drafting.rewindable(), pair.plain.rewindable());
    const Index tokens = dice_.between(0, std::min<Index>(80, pair.plain.rewindable()));
    pair.drafting.rewind(tokens);
    pair.plain.rewind(tokens);
  }

  /// Some of the nodes that will be rejected hold NaN.
  Drafts random_drafts() {
    const Index count = dice_.between(0, dice_.pick({1, 8, 40, 150}));
    const bool is_chain = dice_.one_in(4);
    Drafts drafts{is_chain,
                  is_chain ? chain_of(count) : random_tree(dice_, count),
                  random_tokens(layer_, heads_, count, dice_.engine()),
                  {}};
    drafts.kept = path_to(drafts.tree, dice_.between(-1, count - 1));
    const Index rarity = dice_.pick({1, 10, 1000});
    for (Index node = 0; node < count; ++node) {
      if (std::ranges::binary_search(drafts.kept, node) || !dice_.one_in(rarity)) continue;
      std::ranges::fill(drafts.nodes[node].key, kNan);
      std::ranges::fill(drafts.nodes[node].value, kNan);
    }
    return drafts;
  }

  void verify() {
    std::vector<Drafts> drafts;
    std::vector<StepEntry> entries;
    Tokens tokens;
    for (Pair& pair : pairs_) {
      const Drafts& own = drafts.emplace_back(random_drafts());
      entries.push_back({pair.drafting, own.tree});
      if (own.is_chain) entries.back().tokens = own.tree.size();
      tokens.insert(tokens.end(), own.nodes.begin(), own.nodes.end());
    }
    set_threads(dice_.pick({1, 2, 8}));
    Step step = drafting_.step(entries);
    const Results results = attend(step, 0, tokens, options_);
    EXPECT_TRUE(same_bits(results, attend(step, 1, tokens, options_)));
    set_threads(1);

    std::span<const Result<float>> rest = results;
    for (std::size_t i = 0; i < pairs_.size(); ++i) {
      compare_paths(pairs_[i].plain, drafts[i], rest);
      rest = rest.subspan(drafts[i].nodes.size());
      if (drafts[i].is_chain) {
        step.accept(pairs_[i].drafting, std::ssize(drafts[i].kept));
      } else {
        step.accept(pairs_[i].drafting, drafts[i].kept);
      }
      feed(plain_, pairs_[i].plain, along(drafts[i].kept, drafts[i].nodes), 1, options_);
    }
    step.commit();
    for (const Pair& pair : pairs_) EXPECT_EQ(pair.drafting.length(), pair.plain.length());
  }

  void compare_paths(const Sequence& history, const Drafts& drafts,
                     std::span<const Result<float>> results) {
    std::vector<bool> compared(drafts.nodes.size());
    for (Index leaf = drafts.tree.size() - 1; leaf >= 0; --leaf) {
      if (compared[leaf]) continue;
      const Path path = path_to(drafts.tree, leaf);
      Sequence branch = history.fork();
      const Results expected = feed(plain_, branch, along(path, drafts.nodes), 1 << 20, options_);
      for (std::size_t depth = 0; depth < path.size(); ++depth) {
        ASSERT_TRUE(same_bits({&expected[depth], 1}, results.subspan(path[depth], 1)))
            << "node " << path[depth] << " after " << history.length() << " tokens";
        compared[path[depth]] = true;
      }
    }
  }

  Dice dice_;
  Layer layer_;
  Index heads_;
  Options options_;
  Index reserve_;
  Cache drafting_;
  Cache plain_;
  std::vector<Pair> pairs_;
};

class RandomDrafts : public testing::TestWithParam<int> {
  void TearDown() override { set_threads(std::nullopt); }
};

TEST_P(RandomDrafts, EveryNodeHasTheBitsOfPlainDecodingAndRejectedOnesLeaveNoTrace) {
  Speculation(GetParam()).play();
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomDrafts, seeds(80));

TEST(Drafts, TheLargestTreeCrossesASegmentAndKeepsItsDeepestPath) {
  const Layer layer =
      fitted({.kv_heads = 1, .head_dim = 2, .sink_tokens = 3, .storage = Storage::f32});
  Path parents(kMaxTreeNodes);
  for (Index node = 0; node < kMaxTreeNodes; ++node) parents[node] = std::max<Index>(-1, node - 2);
  const Tree tree(parents);
  Tokens nodes;
  for (Index node = 0; node < kMaxTreeNodes; ++node) {
    nodes.push_back(node % 2 == 1 ? probe_tokens(layer, 800 + node / 2, 1)[0]
                                  : constant_tokens(layer, 1, kNan, kNan)[0]);
  }
  Cache cache({layer}, {.device = tested_device()});
  Sequence sequence = cache.new_sequence();
  feed(cache, sequence, probe_tokens(layer, 0, 800));
  Step step = cache.step({{sequence, tree}});
  EXPECT_EQ(attend(step, 0, nodes).back().out[0], 1311 / 2.0F);
  step.accept(sequence, path_to(tree, kMaxTreeNodes - 1));
  step.commit();
  EXPECT_EQ(feed(cache, sequence, probe_tokens(layer, 1312, 1))[0].out[0], 656);
}

}  // namespace
}  // namespace sinkwell::test
