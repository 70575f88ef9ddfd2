#include "core/rotation.h"

#include <cmath>
#include <cstddef>
#include <iterator>
#include <numbers>

#include "core/float_mode.h"
#include "core/refusal.h"

namespace sinkwell {
namespace {

constexpr double kDefaultTheta = 10000;

Index rotated_dims(const Rope& rope, Index head_dim, Index first) {
  const Index most = head_dim - first;
  const Index listed = rope.frequencies ? 2 * std::ssize(*rope.frequencies) : most;
  const Index dims = rope.dims.value_or(listed);
  if (rope.frequencies && dims != listed) {
    refuse("Rope: dims is ", dims, ", but there are ", listed / 2,
           " frequencies. Give one frequency for each pair of channels.");
  }
  if (dims < 2 || dims > most || dims % 2 != 0) {
    refuse("Rope: ", dims, " channels would be rotated, but that must be an even number from 2 to ",
           first > 0 ? "head_dim less the values in the keys (" : "head_dim (", most,
           "). Change dims or frequencies.");
  }
  return dims;
}

std::vector<double> radians_per_position(const Rope& rope, Index dims) {
  if (rope.frequencies) {
    if (rope.theta) refuse("Rope: both theta and frequencies are given. Give one of them.");
    return *rope.frequencies;
  }
  const double theta = rope.theta.value_or(kDefaultTheta);
  if (!std::isfinite(theta) || theta <= 0) {
    refuse("Rope: theta is ", theta, ", but must be positive and finite.");
  }
  std::vector<double> radians;
  radians.reserve(static_cast<std::size_t>(dims / 2));
  for (Index channel = 0; channel < dims; channel += 2) {
    radians.push_back(std::pow(theta, -static_cast<double>(channel) / static_cast<double>(dims)));
  }
  return radians;
}

std::uint64_t to_turns(double radians) {
  if (!std::isfinite(radians)) refuse("Rope: a frequency is ", radians, ", but must be finite.");
  const double fraction = std::fmod(std::abs(radians) / (2 * std::numbers::pi), 1.0);
  const auto turns = static_cast<std::uint64_t>(std::ldexp(fraction, 64));
  return radians < 0 ? 0 - turns : turns;
}

}  // namespace

Rotation make_rotation(const Layer& layer) {
  if (!layer.rope) return {};
  const StandardFloatMode mode;
  const Rope& rope = *layer.rope;
  Rotation rotation{.turns = {},
                    .first = layer.values_in_keys ? layer.value_dim.value_or(layer.head_dim) : 0,
                    .interleaved = rope.interleaved,
                    .magnitude = static_cast<float>(rope.magnitude)};
  if (!std::isfinite(rotation.magnitude) || rotation.magnitude <= 0) {
    refuse("Rope: magnitude is ", rope.magnitude, ", but must be positive and finite in float32.");
  }
  const Index dims = rotated_dims(rope, layer.head_dim, rotation.first);
  for (const double radians : radians_per_position(rope, dims)) {
    rotation.turns.push_back(to_turns(radians));
  }
  return rotation;
}

}  // namespace sinkwell
