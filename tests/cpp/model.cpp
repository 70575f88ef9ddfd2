#include "model.h"

#include <algorithm>
#include <iterator>

namespace sinkwell::test {

Model::Model(Dice& dice) {
  for (Index count = dice.between(1, 3); count > 0; --count) {
    Layer layer = random_layer(dice);
    layer.sink_tokens %= 200;
    if (layer.window) *layer.window %= 150;
    if (layer.chunk) *layer.chunk %= 150;
    layers.emplace_back(layer);
  }
}

std::vector<Model::State> Model::states_of(std::span<const Index> text) {
  std::vector<State> states{1};
  for (const Index token : text) states.push_back(after(states.back(), token));
  return states;
}

Tokens Model::tokens_of(const Layer& layer, std::span<const State> states) {
  Tokens tokens = constant_tokens(layer, std::ssize(states), 0, 0);
  for (auto next = states.begin(); Token& token : tokens) {
    State state = *next++;
    for (auto* part : {&token.query, &token.key, &token.value}) {
      for (float& element : *part) {
        state = state * 6364136223846793005U + 1;
        element = static_cast<float>(state >> 48U) / 16384 - 2;
      }
    }
  }
  return tokens;
}

Results Model::feed(Cache& cache, Sequence& sequence, std::span<const Index> text,
                    Index chunk) const {
  const std::vector<State> states = states_of(text);
  Results results;
  for (Index first = sequence.length(); first < std::ssize(text); first += chunk) {
    const Index count = std::min(chunk, std::ssize(text) - first);
    Step step = cache.step({{sequence, count}});
    std::vector<Results> parts;
    parts.reserve(layers.size());
    for (Index i = 0; i < std::ssize(layers); ++i) {
      const auto own = std::span(states).subspan(first + 1, count);
      parts.push_back(attend(step, i, tokens_of(step.layer(i), own)));
    }
    step.commit();
    for (Index token = 0; token < count; ++token) {
      for (Results& part : parts) results.push_back(std::move(part[token]));
    }
  }
  return results;
}

bool Model::agrees(std::span<const Index> text, const Results& last) const {
  Cache cache(layers);
  Sequence sequence = cache.new_sequence();
  const Results all = feed(cache, sequence, text, kMaxLength);
  return !last.empty() && same_bits(std::span(all).last(last.size()), last);
}

Text continued(Text text, Index count, Dice& dice) {
  std::generate_n(std::back_inserter(text), count, [&] { return dice.between(0, 2); });
  return text;
}

}  // namespace sinkwell::test
