#pragma once

#include <span>

#include "dice.h"
#include "driver.h"

namespace sinkwell::test {

using Text = std::vector<Index>;

/// Stands in for a model: a token's inputs to each layer depend on all the text up to it.
struct Model {
  /// Stands for a text.
  using State = std::uint64_t;
  static State after(State state, Index token) { return state * 0x9e3779b97f4a7c15U + token + 1; }
  /// Before the first token, and after each.
  static std::vector<State> states_of(std::span<const Index> text);
  /// The last token of each text.
  static Tokens tokens_of(const Layer& layer, std::span<const State> states);

  /// One to three layers of any kind, with windows that a few hundred tokens wrap.
  explicit Model(Dice& dice);

  /// Commits what `sequence` lacks of `text` in steps of `chunk`. Returns each token's results, of
  /// one layer after another.
  Results feed(Cache& cache, Sequence& sequence, std::span<const Index> text, Index chunk) const;
  /// Whether these are the bits that a new cache gives for the last tokens of `text`.
  [[nodiscard]] bool agrees(std::span<const Index> text, const Results& last) const;

  std::vector<std::optional<Layer>> layers;
};

/// Appends `count` tokens from a vocabulary of three.
Text continued(Text text, Index count, Dice& dice);

}  // namespace sinkwell::test
