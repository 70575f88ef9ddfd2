#pragma once

#include "backends/gpu/device/rope.h"

namespace sinkwell::gpu {

/// One head of one token, as floats in shared memory, on which a warp works together. Lane i looks
/// after channels i, i + kWarp and so on, and all of them are visible to all lanes between calls.
class Head {
 public:
  SINKWELL_DEVICE explicit Head(const Problem& problem)
      : problem_(problem),
        floats_(static_cast<float*>(shared_memory()) +
                Index{warp_index()} * problem.head_floats()) {}

  SINKWELL_DEVICE float& operator[](int channel) const { return floats_[channel]; }

  /// Another of the four that `Problem::head_floats` may have room for.
  [[nodiscard]] SINKWELL_DEVICE Head spare(int number) const {
    Head other = *this;
    other.floats_ += Index{number} * (problem_.head_floats() / 4);
    return other;
  }

  /// Calls `visit(channel)` for the lane's share of so many.
  template <class Visit>
  static SINKWELL_DEVICE void for_each(int channels, const Visit& visit) {
    for (int channel = lane_index(); channel < channels; channel += kWarp) visit(channel);
    sync_warp();
  }

  /// Fills `channels` with a head of `source` and then with zeros.
  SINKWELL_DEVICE void read(const ConstTensor& source, Index token, Index head,
                            Range channels) const {
    const Index first = head_of(source, token, head);
    for_each(static_cast<int>(channels.size()), [&](int i) {
      floats_[channels.begin + i] =
          i < source.shape[2]
              ? load_element(source.dtype, source.data, first + i * source.strides[2])
              : 0;
    });
  }

  SINKWELL_DEVICE void rotate_to(Index position) const {
    const Rotary& rotary = problem_.rotary;
    for_each(rotary.pairs, [&](int pair) {
      const ChannelPair channels = channels_of(rotary, pair);
      rotate(rotary, pair, position, floats_[channels.first], floats_[channels.second]);
    });
  }

  /// The mixing of core/mixing.h. The product of two mixed heads is that of the heads themselves,
  /// divided by `side.mixed`.
  SINKWELL_DEVICE void mix(const Side& side) const {
    if (side.mixed == 1) return;
    take_signs(side, 1 / static_cast<float>(side.mixed));
    transform(side);
  }

  SINKWELL_DEVICE void unmix(const Side& side) const {
    if (side.mixed == 1) return;
    transform(side);
    take_signs(side, 1);
  }

 private:
  SINKWELL_DEVICE void take_signs(const Side& side, float size) const {
    for_each(side.channels, [&](int i) {
      floats_[i] *= (problem_.mixing_signs[i / 32] >> i % 32 & 1U) != 0 ? -size : size;
    });
  }

  /// Hadamard's, of each block of channels.
  SINKWELL_DEVICE void transform(const Side& side) const {
    for (int step = 1; step < side.mixed; step *= 2) {
      for_each(side.channels / 2, [&](int pair) {
        const int low = pair + (pair & -step);
        const float a = floats_[low];
        const float b = floats_[low + step];
        floats_[low] = a + b;
        floats_[low + step] = a - b;
      });
    }
  }

  const Problem& problem_;
  float* floats_;
};

}  // namespace sinkwell::gpu
