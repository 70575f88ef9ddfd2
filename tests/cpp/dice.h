#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <iterator>
#include <random>

#include "token.h"

// Seeded choices for the property tests.
namespace sinkwell::test {

/// The first `count`, or fewer if SINKWELL_TEST_SEEDS says so, as it does in builds that run
/// slowly.
decltype(testing::Range(0, 1)) seeds(int count);

class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}
  std::mt19937& engine() { return engine_; }
  Index between(Index least, Index most) {
    return least + static_cast<Index>(engine_() % (most - least + 1));
  }
  bool one_in(Index n) { return between(1, n) == 1; }
  Index pick(std::initializer_list<Index> choices) {
    return std::data(choices)[between(0, std::ssize(choices) - 1)];
  }
  float real(float least, float most) {
    return std::uniform_real_distribution<float>(least, most)(engine_);
  }

 private:
  std::mt19937 engine_;
};

/// Small, and of any kind.
Layer random_layer(Dice& dice);
Options random_options(Dice& dice, Index heads);
/// Bushy, deep or in between, with any number of roots.
Tree random_tree(Dice& dice, Index nodes);

}  // namespace sinkwell::test
