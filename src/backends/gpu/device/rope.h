#pragma once

#include "backends/gpu/device/elements.h"

namespace sinkwell::gpu {

SINKWELL_DEVICE ChannelPair channels_of(const Rotary& rotary, int pair) {
  const int first = rotary.first + (rotary.interleaved ? 2 * pair : pair);
  return {first, first + (rotary.interleaved ? 1 : rotary.pairs)};
}

/// An angle is a function of its position alone.
SINKWELL_DEVICE void rotate(const Rotary& rotary, int pair, Index position, float& x, float& y) {
  float cos = 0;
  float sin = 0;
  if (rotary.turns == nullptr) {
    cos = at(rotary.cos, position, pair);
    sin = at(rotary.sin, position, pair);
  } else {
    const std::uint64_t angle = rotary.turns[pair] * static_cast<std::uint64_t>(position);
    cos_sin_pi(static_cast<float>(static_cast<std::int32_t>(angle >> 32U)) * 0x1p-31F, cos, sin);
    cos *= rotary.magnitude;
    sin *= rotary.magnitude;
  }
  const float turned = x * cos - y * sin;
  y = y * cos + x * sin;
  x = turned;
}

}  // namespace sinkwell::gpu
