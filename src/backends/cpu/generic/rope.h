#pragma once

#include "backends/cpu/generic/functions.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// Applies RoPE to rows of floats. An angle is a function of its position alone; the angles of the
/// last position are kept for the next head.
class Rotator {
 public:
  explicit Rotator(const Rotation& rotation) : Rotator(rotation, rotation.magnitude) {}
  Rotator(const Rotation& rotation, float magnitude)
      : rotation_(&rotation), magnitude_(magnitude), pairs_(std::ssize(rotation.turns)) {}

  void rotate(float* row, Index position) {
    if (pairs_ == 0) return;
    if (position != position_) turn_to(position);
    row += rotation_->first;
    if (rotation_->interleaved) {
      rotate_pairs<2>(row, row + 1);
    } else {
      rotate_pairs<1>(row, row + pairs_);
    }
  }

 private:
  void turn_to(Index position) {
    position_ = position;
    const std::uint64_t* turns = rotation_->turns.data();
    std::array<std::uint32_t, kMaxHeadDim / 2> angles;
    for (Index i = 0; i < pairs_; ++i) {
      angles[i] =
          static_cast<std::uint32_t>(turns[i] * static_cast<std::uint64_t>(position) >> 32U);
    }
    std::fill(angles.begin() + pairs_, angles.begin() + round_up(pairs_, kLanes), 0);
    for (Index i = 0; i < pairs_; i += kLanes) {
      const auto [cos, sin] = cos_sin(load<Words>(&angles[i]));
      store(&cos_[i], cos * magnitude_);
      store(&sin_[i], sin * magnitude_);
    }
  }

  // Plain loops, which the compiler vectorises without changing a bit: nothing is contracted.
  template <Index Stride>
  void rotate_pairs(float* first, float* second) const {
    for (Index i = 0; i < pairs_; ++i) {
      const float x = first[i * Stride];
      const float y = second[i * Stride];
      first[i * Stride] = x * cos_[i] - y * sin_[i];
      second[i * Stride] = y * cos_[i] + x * sin_[i];
    }
  }

  const Rotation* rotation_;
  float magnitude_;
  Index pairs_;
  Index position_ = std::numeric_limits<Index>::min();
  std::array<float, kMaxHeadDim / 2> cos_;
  std::array<float, kMaxHeadDim / 2> sin_;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
