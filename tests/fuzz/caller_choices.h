#pragma once

#include <algorithm>
#include <limits>
#include <optional>

#include "dice.h"

// What a caller passes, which is mostly right.
namespace sinkwell::test {

/// Mostly from `least` to `most`, and sometimes just outside that, or far.
inline Index number(Dice& dice, Index least, Index most) {
  if (!dice.one_in(32)) return dice.between(least, std::max(least, most));
  return dice.pick({least - 1, most + 1, most + 64, -64, Index{1} << 31, (Index{1} << 32) + 1,
                    kMaxLength - 1, kMaxLength, -kMaxLength, std::numeric_limits<Index>::min(),
                    std::numeric_limits<Index>::max()});
}

inline std::optional<Index> maybe(Dice& dice, Index least, Index most) {
  return dice.one_in(3) ? std::optional(number(dice, least, most)) : std::nullopt;
}

inline Threads in_turn(Dice& dice) {
  return {.count = dice.pick({1, 2, 7}), .pool = [](int workers, const auto& work) {
            for (int worker = 0; worker < workers; ++worker) work(worker);
          }};
}

}  // namespace sinkwell::test
