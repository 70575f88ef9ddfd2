#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <iterator>
#include <random>
#include <span>

#include "token.h"

// Seeded choices for the property tests.
namespace sinkwell::test {

/// The first `count`, or fewer if SINKWELL_TEST_SEEDS says so, as it does in builds that run
/// slowly.
decltype(testing::Range(0, 1)) seeds(int count);

class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}
  /// Takes its whole numbers from a fuzzer's bytes, for as long as they last.
  explicit Dice(std::span<const std::uint8_t> script) : script_(script) {}
  [[nodiscard]] bool has_script() const { return !script_.empty(); }
  std::mt19937& engine() { return engine_; }
  Index between(Index least, Index most);
  bool one_in(Index n) { return between(1, n) == 1; }
  Index pick(std::initializer_list<Index> choices) {
    return std::data(choices)[between(0, std::ssize(choices) - 1)];
  }
  float real(float least, float most) {
    return std::uniform_real_distribution<float>(least, most)(engine_);
  }

 private:
  std::mt19937 engine_;
  std::span<const std::uint8_t> script_;
};

/// Small, and of any kind.
Layer random_layer(Dice& dice);
Options random_options(Dice& dice, Index heads);
/// Bushy, deep or in between, with any number of roots.
Tree random_tree(Dice& dice, Index nodes);

}  // namespace sinkwell::test
