#pragma once

#include "backends/cuda/device/places.h"
#include "backends/cuda/device/rope.h"

namespace sinkwell::cuda {

inline constexpr int kStoreWarps = 4;

/// One head of one new key or value, which a warp writes.
struct NewHead {
  const ConstTensor& source;
  Index first;
  const Panels& panels;
  /// How many pairs of channels are rotated, and at what position.
  int pairs;
  Index position;
  float divisor;

  /// Calls `visit(channel, value)` for the lane's share of the channels.
  template <class Visit>
  SINKWELL_DEVICE void for_each(const Problem& problem, const Visit& visit) const {
    for (int pair = thread_index() % kWarp; pair < problem.dim / 2; pair += kWarp) {
      const ChannelPair channels =
          pair < pairs ? channels_of(problem.rotary, pair) : ChannelPair{2 * pair, 2 * pair + 1};
      float x = load_element(source.dtype, source.data, first + channels.first * source.strides[2]);
      float y =
          load_element(source.dtype, source.data, first + channels.second * source.strides[2]);
      if (pair < pairs) rotate(problem.rotary, pair, position, x, y);
      visit(channels.first, x);
      visit(channels.second, y);
    }
  }
};

/// A cache's fp8 token is codes that reach 448, and a scale. With an infinity or a NaN, its scale
/// is NaN.
SINKWELL_DEVICE void store_head(const Problem& problem, const NewHead& head, Place place,
                                Index kv_head) {
  void* target = token_in(head.panels, place, kv_head);
  if (head.panels.scales_offset == 0) {
    head.for_each(problem, [&](int channel, float x) {
      store_element(problem.stored, target, channel, head.divisor == 1 ? x : x / head.divisor);
    });
    return;
  }
  float largest = 0;
  head.for_each(problem,
                [&](int, float x) { largest = x == x ? fmaxf(largest, fabsf(x)) : kInfinity; });
  for (int bit = 1; bit < kWarp; bit *= 2) largest = fmaxf(largest, across_lanes(largest, bit));
  const bool has_codes = largest > 0 && largest < kInfinity;
  head.for_each(problem, [&](int channel, float x) {
    store_element(problem.stored, target, channel, has_codes ? x / largest * kLargestE4m3 : 0);
  });
  if (thread_index() % kWarp == 0) {
    *scale_in(head.panels, place, kv_head) =
        largest < kInfinity ? largest / kLargestE4m3 : kNotANumber;
  }
}

/// Whether a token of a store is padding: it has no slot, or an earlier token has the same one. A
/// warp shares the search.
SINKWELL_DEVICE bool is_left_out(const Problem& problem, Index token, Index slot) {
  if (slot < 0) return true;
  if (*problem.padding_slot != static_cast<std::uint64_t>(slot) + 1) return false;
  bool taken = false;
  for (Index i = thread_index() % kWarp; i < token && !taken; i += kWarp) {
    taken = integer_at(problem.slots, i) == slot;
  }
  return any_in_warp(taken);
}

/// Rotates, converts and stores the new tokens. The grid is [tokens x KV heads / warps, 2]: keys,
/// then values.
SINKWELL_KERNEL(kStoreWarps* kWarp)
static void store_kernel(SINKWELL_PARAMETER(Problem) problem) {
  const unsigned task = block_index().x * kStoreWarps + thread_index() / kWarp;
  const Index token = task / problem.kv_heads;
  const Index kv_head = task % problem.kv_heads;
  if (token >= problem.key.shape[0] || is_refused(problem)) return;
  const bool is_key = block_index().y == 0;
  const ConstTensor& source = is_key ? problem.key : problem.value;
  NewHead head{source,
               head_of(source, token, kv_head),
               is_key ? problem.keys : problem.values,
               is_key ? problem.rotary.pairs : 0,
               0,
               is_key ? problem.key_scale : problem.value_scale};
  Place place;
  if (problem.spans == nullptr) {
    const Index slot = integer_at(problem.slots, token);
    if (is_left_out(problem, token, slot)) return;
    place = {slot / problem.page_size, slot % problem.page_size};
  } else {
    const int sequence =
        sequence_holding(problem, token, [&](int i) { return problem.spans[i].first_new; });
    const Span& span = problem.spans[sequence];
    const Index own = token - span.first_new;
    if (own < 0 || own >= span.added) return;
    place = place_of(problem, span, span.keys - span.added + own);
    head.position = span.rotary_base + span.depth_of(own);
    if (problem.descale_new) {
      head.divisor = factor_at(is_key ? problem.k_descale : problem.v_descale, sequence, kv_head);
    }
  }
  store_head(problem, head, place, kv_head);
}

}  // namespace sinkwell::cuda
