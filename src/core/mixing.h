#pragma once

#include <array>
#include <cstdint>

#include "core/range.h"
#include "core/storage.h"

// How a quantised head's channels are mixed. Saved files hold them so, and this can never change.
namespace sinkwell {

/// Mixing spreads an outlier channel over its neighbours: each channel takes its sign here, and
/// each block of channels becomes its Hadamard transform, divided by the block's size. The signs
/// keep a regular token, such as a constant one, from turning into an outlier itself.
inline constexpr std::array<float, kMaxHeadDim> kMixingSigns = [] {
  std::array<float, kMaxHeadDim> signs{};
  std::uint64_t state = 1;
  for (float& sign : signs) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    sign = state >> 63U == 0 ? 1 : -1;
  }
  return signs;
}();

/// The channels of a stored token.
struct Channels {
  constexpr Channels(Storage storage, Index dim)
      : count(round_up(dim, codec_of(storage).block)),
        block(is_quantised(storage) ? count & -count : 1) {}

  /// Those that the first `dim` of the caller's channels are mixed into.
  [[nodiscard]] constexpr Channels leading(Index dim) const {
    Channels some = *this;
    some.count = round_up(dim, block);
    return some;
  }

  Index count;
  /// How many are mixed together: a power of two that divides `count`. 1 is no mixing.
  Index block;
};

}  // namespace sinkwell
