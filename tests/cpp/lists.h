#pragma once

#include <algorithm>
#include <iterator>

#include "dice.h"
#include "driver.h"
#include "reference.h"

// For tests of keys that are listed: by the caller with `select`, or by recall.
namespace sinkwell::test {

/// A text of which only the last tokens attend, so that lists cross a segment's end at little cost.
class RandomLists : public testing::TestWithParam<int> {
 protected:
  RandomLists() {
    for (Token& token : tokens) {
      for (auto* part : {&token.query, &token.key, &token.value}) make_exact(*part);
    }
  }

  void TearDown() override { set_threads(std::nullopt); }

  Sequence with_history(Cache& cache) const {
    Sequence sequence = cache.new_sequence();
    Step step = cache.step({{sequence, first}});
    store(step, 0, std::span(tokens).first(first));
    step.commit();
    return sequence;
  }

  [[nodiscard]] std::span<const Token> last() const { return std::span(tokens).subspan(first); }

  [[nodiscard]] Results at_once() const {
    Cache cache({layer}, {.device = tested_device()});
    Sequence sequence = with_history(cache);
    return feed(cache, sequence, last(), length, options);
  }

  void expect_like_reference(const Results& results) const {
    for (Index position = first; position < length; position += 7) {
      const Result<double> expected = reference(layer, options, tokens, position);
      for (std::size_t i = 0; i < expected.out.size(); ++i) {
        ASSERT_NEAR(results[position - first].out[i], expected.out[i], tolerance(layer))
            << position;
      }
    }
  }

  /// Brings so many tokens as a path through a tree, each beside a sibling of NaNs.
  Results through_tree(Cache& cache, Sequence& sequence, Index count) {
    std::vector<Index> parents;
    std::vector<Index> path;
    Tokens nodes;
    for (const Token& token : std::span(tokens).subspan(sequence.length(), count)) {
      parents.insert(parents.end(), 2, path.empty() ? -1 : path.back());
      nodes.insert(nodes.end(), 2, token);
      const Index own = dice.between(0, 1);
      path.push_back(std::ssize(nodes) - 2 + own);
      Token& other = nodes[nodes.size() - 1 - own];
      for (auto* part : {&other.key, &other.value}) std::ranges::fill(*part, kNan);
    }
    Step step = cache.step({{sequence, Tree(parents)}});
    const Results all = attend(step, 0, nodes, options);
    step.accept(sequence, path);
    step.commit();
    Results results;
    for (const Index node : path) results.push_back(all[node]);
    return results;
  }

  /// In chunks, trees and forks, and after rewinds and loads.
  Results in_every_way() {
    Cache cache({layer}, {.rewind = 40, .device = tested_device()});
    Sequence sequence = with_history(cache);
    Results results;
    while (sequence.length() < length) {
      set_threads(dice.between(1, 3));
      const Index count = std::min(dice.pick({1, 2, 17, 35}), length - sequence.length());
      const auto own = std::span(tokens).subspan(sequence.length(), count);
      const Sequence earlier = dice.one_in(2) ? sequence.fork() : cache.new_sequence();
      if (dice.one_in(3)) {
        Step step = cache.step({{sequence, 30}});
        store(step, 0, constant_tokens(layer, 30, 9, kNan));
        step.commit();
        sequence.rewind(30);
      }
      if (dice.one_in(4)) sequence = cache.load(sequence.to_bytes());
      const Results made = dice.one_in(2) ? through_tree(cache, sequence, count)
                                          : feed(cache, sequence, own, count, options);
      results.insert(results.end(), made.begin(), made.end());
    }
    return results;
  }

  Dice dice{GetParam()};
  Layer layer = random_layer(dice);
  Index heads = layer.kv_heads * dice.pick({1, 1, 3, 4, 26});
  Options options = random_options(dice, heads);
  Index first = heads > 20 ? dice.pick({0, 70}) : dice.pick({0, 70, 300, 1200});
  Index length = first + 90;
  Tokens tokens = random_tokens(layer, heads, length, dice.engine());
};

}  // namespace sinkwell::test
