#pragma once

#include "backends/gpu/device/head.h"
#include "core/shaping.h"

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
    sum = sum_across_warp(sum);
    if (sum < least) best = share;
    least = fminf(least, sum);
  }
  return best;
}

/// From a mixed key to each channel's gain, in place: see core/shaping.h.
SINKWELL_DEVICE void find_gains(const Head& gains, const Side& side, const OutlierFormat& pairs) {
  gains.unmix(side);
  float sum = 0;
  Head::for_each(side.channels, [&](int i) {
    gains[i] *= gains[i];
    sum += gains[i];
  });
  const float factor =
      kShapingGain * static_cast<float>(side.channels) / fmaxf(sum_across_warp(sum), 1);
  Head::for_each(pairs.tags(), [&](int pair) {
    const ChannelPair own = pairs.channels(pair + 1);
    gains[own.first] = gains[own.second] = (gains[own.first] + gains[own.second]) / 2;
  });
  Head::for_each(side.channels, [&](int i) {
    gains[i] = fminf(fmaf(gains[i], factor, -kShapingGain), kMostShapingGain);
  });
}

/// For a type that clips. Leaves in the head what is to be rounded, and returns the share of the
/// full scale that its codes are to have. `pairs` is null for a value.
SINKWELL_DEVICE float aim_with_care(const Head& head, const Side& side, float unit,
                                    const OutlierFormat* pairs) {
  const Head wanted = head.spare(1);
  const Head gains = head.spare(2);
  const Head errors = head.spare(3);
  const float share = least_error_share(head, side.channels, unit);
  Head::for_each(side.channels, [&](int i) { gains[i] = wanted[i] = head[i] /= share; });
  if (pairs != nullptr) find_gains(gains, side, *pairs);
  SINKWELL_NO_UNROLL
  for (int turn = 0; pairs != nullptr && turn < kShapingRounds; ++turn) {
    Head::for_each(side.channels,
                   [&](int i) { errors[i] = round_within(head[i], unit) - wanted[i]; });
    errors.unmix(side);
    Head::for_each(side.channels, [&](int i) { errors[i] *= gains[i]; });
    errors.mix(side);
    Head::for_each(side.channels, [&](int i) { head[i] -= errors[i]; });
  }
  float given = 0;
  float kept = 0;
  Head::for_each(side.channels, [&](int i) {
    given = fmaf(wanted[i], wanted[i], given);
    kept = fmaf(wanted[i], round_within(head[i], unit), kept);
  });
  const float fit = sum_across_warp(given) / sum_across_warp(kept);
  return share * (fabsf(fit - 1) <= kMostFit ? fit : 1);
}

/// Writes the head's codes and returns their scale, which is NaN if any element is not finite.
/// Before any clipping, its size is at least `least`.
SINKWELL_DEVICE float quantise(const Head& head, const Side& side, std::uint8_t* codes,
                               const OutlierFormat* pairs, float least) {
  float above = 0;
  float below = 0;
  Head::for_each(side.channels, [&](int channel) {
    const float x = head[channel];
    above = is_finite(x) ? fmaxf(above, x) : kInfinity;
    below = fmaxf(below, -x);
  });
  above = most_across_warp(above);
  below = most_across_warp(below);

  // Integers reach further below zero than above. The scale's sign turns the token's longer side to
  // theirs. Otherwise errors would lean one way, and not average out over a long context.
  const float sign = above <= below ? 1 : -1;
  const float longer = fmaxf(above, below);
  const bool is_fp8 = side.dtype == DType::fp8_e4m3;
  const float unit = is_fp8 ? 256 : (side.dtype == DType::q8_0 ? 128 : 8);
  const float needed =
      is_fp8 ? longer * (unit / kLargestE4m3)
             : fmaxf(longer * (unit / (unit + 0.5F)), fminf(above, below) * (unit / (unit - 0.5F)));
  const float full = fmaxf(needed, least);
  const bool has_codes = full > 0 && full < kInfinity;
  Head::for_each(side.channels, [&](int channel) {
    head[channel] = has_codes ? head[channel] / full * (sign * unit) : 0;
  });

  const float share = side.dtype == DType::q4_0 ? aim_with_care(head, side, unit, pairs) : 1;
  const auto code_of = [&](int channel) -> unsigned {
    const float x = head[channel];
    if (!is_fp8) return static_cast<unsigned>(round_within(x, unit) + unit);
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
