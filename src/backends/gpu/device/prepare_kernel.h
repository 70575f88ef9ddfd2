#pragma once

#include "backends/gpu/device/outliers.h"

// What comes before the attention: new tokens go to their pages, and queries to scratch.
namespace sinkwell::gpu {

/// Whether a token of a store is padding: it has no slot, or an earlier token has the same one. A
/// warp shares the search.
SINKWELL_DEVICE bool is_left_out(const Problem& problem, Index token, Index slot) {
  if (slot < 0) return true;
  const std::uint64_t* padding = problem.padding_slot;
  if (padding == nullptr || *padding != static_cast<std::uint64_t>(slot) + 1) return false;
  bool taken = false;
  for (Index i = lane_index(); i < token && !taken; i += kWarp) {
    taken = integer_at(problem.slots, i) == slot;
  }
  return any_in_warp(taken);
}

SINKWELL_DEVICE void store_head(const Problem& problem, bool is_key, int task) {
  const int token = task / problem.kv_heads;
  const int kv_head = task % problem.kv_heads;
  int sequence = 0;
  Index position = 0;
  Place place;
  const Head head(problem);
  OutlierTags tags{};
  if (problem.spans == nullptr) {
    const Index slot = integer_at(problem.slots, token);
    if (is_left_out(problem, token, slot)) return;
    place = {slot / problem.page_size, slot % problem.page_size};
  } else {
    sequence = sequence_holding(problem, token, [&](int i) { return problem.spans[i].first_new; });
    const Span& span = problem.spans[sequence];
    const Index own = token - span.first_new;
    if (own < 0 || own >= span.added) return;
    place = place_of(problem, span, own_pages_of(problem, sequence), span.keys - span.added + own);
    position = span.rotary_base + span.depth_of(own);
    if (is_key) tags = find_outliers(head, problem, sequence, static_cast<int>(own), kv_head);
  }

  const Side& side = is_key ? problem.keys : problem.values;
  const Index target = token_in(side, place, kv_head);
  head.read(is_key ? problem.key : problem.value, token, kv_head, {0, side.channels});
  if (is_key) head.rotate_to(position);
  if (side.is_scaled() && is_key) return store_quantised_key(head, problem, tags, place, kv_head);
  if (side.is_scaled()) {
    head.mix(side);
    const float scale = quantise(head, side, at_address<std::uint8_t>(target), nullptr, 0);
    if (lane_index() == 0) *scale_in(side, place, kv_head) = scale;
    return;
  }
  float divisor = is_key ? problem.key_scale : problem.value_scale;
  if (problem.descale_new) {
    divisor = factor_at(is_key ? problem.k_descale : problem.v_descale, sequence, kv_head);
  }
  Head::for_each(side.dim, [&](int i) {
    store_element(side.dtype, element_of(side, target, i), 0,
                  divisor == 1 ? head[i] : head[i] / divisor);
  });
}

/// The tasks are [plain or as the sink tokens see it, tokens, query heads].
SINKWELL_DEVICE void prepare_query(const Problem& problem, Index task) {
  const auto heads = static_cast<int>(problem.query.shape[1]);
  const Index rows = problem.query.shape[0] * heads;
  const bool for_sinks = task >= rows;
  const auto row = static_cast<int>(for_sinks ? task - rows : task);
  const int token = row / heads;
  const int sequence = sequence_asking(problem, token);
  const Span& span = problem.spans[sequence];
  const Index own = token - span.first_query;
  if (own < 0 || own >= span.queries) return;

  const int channels = problem.query_channels();
  const bool has_both = problem.value_query.data != nullptr;
  const int split = has_both ? problem.value_query_offset() : channels;
  const Head head(problem);
  head.read(problem.query, token, row % heads, {0, split});
  const Index position =
      span.rotary_base + (problem.rotary.queries_advance ? span.depth_of(own) : 0);
  head.rotate_to(for_sinks ? problem.rule.apparent_position(position, 0) : position);
  const QueryRows& all = problem.query_rows;
  const Index target = all.base + task * all.head_stride;
  Head::for_each(problem.query_pair_floats(), [&](int i) {
    const ChannelPair pair = problem.outliers.channels(1 + i / 2);
    at_address<float>(target + all.pairs_offset())[i] =
        head[i % 2 == 0 ? pair.first : pair.second] / static_cast<float>(problem.keys.mixed);
  });
  head.mix(problem.keys);
  if (has_both) {
    head.read(problem.value_query, token, row % heads, {split, channels});
    const int kv_head = row % heads / problem.group;
    const float whole = stored_descale(problem, sequence, kv_head);
    Head::for_each(whole == 0 ? 0 : channels, [&](int i) {
      head[i] *=
          factor_at(i < split ? problem.k_descale : problem.v_descale, sequence, kv_head) / whole;
    });
  }
  Head::for_each(channels, [&](int i) {
    store_as(problem.keys.operand, at_address<void>(target), i, head[i]);
  });
}

/// Each warp takes one of `Problem::heads_to_prepare`.
SINKWELL_KERNEL(kTaskWarps* kWarp) static void prepare_kernel(SINKWELL_PARAMETER(Problem) problem) {
  if (is_refused(problem)) return;
  const auto [keys, values, queries] = problem.heads_to_prepare();
  const Index task = task_index();
  if (task < keys + values) {
    store_head(problem, task < keys, static_cast<int>(task < keys ? task : task - keys));
  } else if (task < keys + values + queries) {
    prepare_query(problem, task - keys - values);
  }
}

}  // namespace sinkwell::gpu
