#pragma once

#include "backends/gpu/device/codes.h"
#include "backends/gpu/device/places.h"
#include "backends/gpu/device/quantising.h"

// A warp's work on the outliers of a new key: see core/outliers.h.
namespace sinkwell::gpu {

/// The longest pairs of a rotated key in the order of their tags, or none if the rest is as long.
/// The head is spoilt.
SINKWELL_DEVICE OutlierTags choose_outliers(const Head& head, const Problem& problem) {
  const OutlierFormat& format = problem.outliers;
  float largest = 0;
  Head::for_each(problem.keys.dim, [&](int i) { largest = fmaxf(largest, fabsf(head[i])); });
  largest = most_across_warp(largest);
  // Each pair's first channel gets its squared length, and only the lane that has the pair uses it.
  const auto square = [&](int pair) -> float& { return head[format.channels(pair + 1).first]; };
  float all = 0;
  Head::for_each(format.tags(), [&](int pair) {
    const float x = square(pair) / largest;
    const float y = head[format.channels(pair + 1).second] / largest;
    all += square(pair) = x * x + y * y;
  });
  OutlierTags tags{};
  float taken = 0;
  SINKWELL_UNROLL
  for (int i = 0; i < kMostOutliers; ++i) {
    if (i >= format.words) continue;
    float longest = 0;
    Head::for_each(format.tags(), [&](int pair) { longest = fmaxf(longest, square(pair)); });
    longest = most_across_warp(longest);
    float first = -kInfinity;
    Head::for_each(format.tags(), [&](int pair) {
      if (square(pair) == longest) first = fmaxf(first, static_cast<float>(-pair));
    });
    first = most_across_warp(first);
    if (longest == 0) continue;
    tags[i] = static_cast<std::uint32_t>(1 - first);
    taken += longest;
    if (lane_index() == 0) square(static_cast<int>(-first)) = 0;
    sync_warp();
  }
  const bool are_worth_it = taken > sum_across_warp(all) * format.least_share;
  return are_worth_it ? in_order(tags, format.words) : OutlierTags{};
}

/// The pairs for one of a sequence's new keys. Every warp reads again the key that chooses them,
/// unless that has been committed. `head` is spoilt.
SINKWELL_DEVICE OutlierTags find_outliers(const Head& head, const Problem& problem, int sequence,
                                          int token, int kv_head) {
  if (problem.outliers.words == 0) return {};
  const Span& span = problem.spans[sequence];
  const Index committed = span.keys - span.added;
  const Index depth = outlier_chooser(problem.rule, committed + span.depth_of(token)) - committed;
  if (depth < 0) {
    const Place last = place_of(problem, span, own_pages_of(problem, sequence), committed - 1);
    return inherited_tags(problem.outliers,
                          [&](int i) { return *outlier_in(problem.keys, last, kv_head, i); });
  }
  if (span.nodes == nullptr) token = static_cast<int>(depth);
  while (span.depth_of(token) > depth) token = span.nodes[token].parent;
  head.read(problem.key, span.first_new + token, kv_head, {0, problem.keys.channels});
  head.rotate_to(span.rotary_base + depth);
  return choose_outliers(head, problem);
}

/// Quantises the rotated key in `head`. Each of the first lanes looks after one pair.
SINKWELL_DEVICE void store_quantised_key(const Head& head, const Problem& problem,
                                         const OutlierTags& tags, Place place, int kv_head) {
  const Side& side = problem.keys;
  const int lane = lane_index();
  static_assert(kMostOutliers == 3);
  const std::uint32_t tag = lane == 0 ? tags[0] : (lane == 1 ? tags[1] : (lane == 2 ? tags[2] : 0));
  const ChannelPair pair = tag == 0 ? ChannelPair{} : problem.outliers.channels(tag);
  Outlier outlier;
  if (tag != 0) {
    outlier = Outlier(head[pair.first], head[pair.second]);
    head[pair.first] = outlier.left_of(head[pair.first]);
    head[pair.second] = outlier.left_of(head[pair.second]);
  }
  sync_warp();
  head.mix(side);
  const Index target = token_in(side, place, kv_head);
  const float scale = quantise(head, side, at_address<std::uint8_t>(target), &problem.outliers,
                               most_across_warp(outlier.least_scale()));
  if (lane == 0) *scale_in(side, place, kv_head) = scale;
  if (any_in_warp(tag != 0)) {
    Head::for_each(side.channels, [&](int i) { head[i] = load_channel(side, target, i); });
    head.unmix(side);
  }
  if (lane >= problem.outliers.words) return;
  *outlier_in(side, place, kv_head, lane) =
      tag == 0 ? 0 : outlier.word(tag, scale, head[pair.first], head[pair.second]).bits;
}

}  // namespace sinkwell::gpu
