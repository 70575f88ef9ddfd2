// A ring's memory is the caller's, who may give any position, and may have written over it.
#include <cstring>
#include <iterator>

#include "caller_choices.h"
#include "driver.h"
#include "targets.h"

namespace sinkwell::test {

void fuzz_ring(std::span<const std::uint8_t> input) {
  Dice dice(input);
  const Layer layer = random_layer(dice);
  std::optional<Ring> ring;
  try {
    ring.emplace(layer, RingOptions{number(dice, 1, 100), maybe(dice, 1, 300)});
  } catch (const ArgumentError&) {
    return;
  }
  if (ring->bytes() > 1 << 22) return;
  std::vector<std::byte> memory(ring->bytes() - (dice.one_in(32) ? 1 : 0));
  for (Index length = 0, left = dice.between(1, 8); left > 0; --left) {
    if (dice.one_in(4)) {
      const Index word = number(dice, 0, 200);
      std::memcpy(&memory[8 * dice.between(0, 3)], &word, sizeof word);
    }
    const Index position = dice.one_in(4) ? number(dice, 0, 200) : length;
    const Tokens tokens = constant_tokens(layer, dice.between(0, 101), 0, 1);
    const std::vector<std::byte> before = memory;
    try {
      attend(*ring, {.memory = memory, .position = position, .threads = in_turn(dice)}, layer,
             tokens);
      length = position + std::ssize(tokens);
    } catch (const Error&) {
      require(memory == before, "a refused call changed a ring");
    }
  }
}

}  // namespace sinkwell::test
