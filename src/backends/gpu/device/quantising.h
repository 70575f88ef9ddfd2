#pragma once

#include "backends/gpu/device/head.h"

// A mixed head to codes and a scale, as core/codecs defines them and as the CPU chooses them.
namespace sinkwell::gpu {

/// The nearest of the integers from -unit to unit - 1.
SINKWELL_DEVICE float round_within(float x, float unit) {
  return rintf(fminf(fmaxf(x, -unit), unit - 1));
}

/// With few levels it often pays to clip the largest element for finer steps. Returns the share of
/// the full range that leaves the least error in a head that has been scaled to that range.
SINKWELL_DEVICE float least_error_share(const Head& head, int channels, float unit) {
  float best = 1;
  float least = kInfinity;
  SINKWELL_NO_UNROLL
  for (int i = 0; i < 3; ++i) {
    const float share = i == 0 ? 1 : (i == 1 ? 0.9F : 0.8F);
    float sum = 0;
    Head::for_each(channels, [&](int channel) {
      const float x = head[channel];
      const float error = fmaf(round_within(x / share, unit), -share, x);
      sum = fmaf(error, error, sum);
    });
    sum = across_warp(sum, [](float a, float b) { return a + b; });
    if (sum < least) best = share;
    least = fminf(least, sum);
  }
  return best;
}

/// Writes the head's codes and returns their scale, which is NaN if any element is not finite.
SINKWELL_DEVICE float quantise(const Head& head, const Side& side, std::uint8_t* codes) {
  float above = 0;
  float below = 0;
  Head::for_each(side.channels, [&](int channel) {
    const float x = head[channel];
    above = is_finite(x) ? fmaxf(above, x) : kInfinity;
    below = fmaxf(below, -x);
  });
  const auto greater = [](float a, float b) { return fmaxf(a, b); };
  above = across_warp(above, greater);
  below = across_warp(below, greater);

  // Integers reach further below zero than above. The scale's sign turns the token's longer side to
  // theirs. Otherwise errors would lean one way, and not average out over a long context.
  const float sign = above <= below ? 1 : -1;
  const float longer = fmaxf(above, below);
  const bool is_fp8 = side.dtype == DType::fp8_e4m3;
  const float unit = is_fp8 ? 256 : (side.dtype == DType::q8_0 ? 128 : 8);
  const float full =
      is_fp8 ? longer * (unit / kLargestE4m3)
             : fmaxf(longer * (unit / (unit + 0.5F)), fminf(above, below) * (unit / (unit - 0.5F)));
  const bool has_codes = full > 0 && full < kInfinity;
  Head::for_each(side.channels, [&](int channel) {
    head[channel] = has_codes ? head[channel] / full * (sign * unit) : 0;
  });

  float share = 1;
  if (side.dtype == DType::q4_0) share = least_error_share(head, side.channels, unit);
  const auto code_of = [&](int channel) -> unsigned {
    const float x = head[channel];
    if (!is_fp8) return static_cast<unsigned>(round_within(x / share, unit) + unit);
    return round_to_fp8<3>(copysignf(fmaxf(fabsf(x), 0x1p-6F), x), kLargestE4m3);
  };
  const bool in_pairs = side.dtype == DType::q4_0;
  Head::for_each(side.channels / (in_pairs ? 2 : 1), [&](int i) {
    codes[i] = static_cast<std::uint8_t>(in_pairs ? code_of(2 * i) | code_of(2 * i + 1) << 4U
                                                  : code_of(i));
  });
  return full < kInfinity ? sign * full * share : kNotANumber;
}

}  // namespace sinkwell::gpu
