#pragma once

#include <cstdint>
#include <vector>

#include "core/range.h"
#include "sinkwell/layer.h"

namespace sinkwell {

/// A `Rope` with its defaults filled in.
struct Rotation {
  /// Each pair's frequency, in units of 2^-64 turns per position. The wrapping product with a
  /// position is the angle, exactly, however long the stream. Empty when nothing is rotated.
  std::vector<std::uint64_t> turns;
  /// The first channel that is rotated.
  Index first = 0;
  bool interleaved = false;
  float magnitude = 1;

  bool operator==(const Rotation&) const = default;
};

/// Throws ArgumentError if the layer's `Rope` contradicts itself or does not fit the head.
Rotation make_rotation(const Layer& layer);

}  // namespace sinkwell
