#pragma once

#include "backends/cpu/generic/quantising.h"
#include "backends/cpu/generic/rope.h"
#include "backends/cpu/generic/tensor_rows.h"
#include "backends/cpu/generic/transposing.h"

// How well a block's summary matches a token's G queries for one KV head. Were the block's keys
// normal, with independent channels, the sum of the queries' best scores there would be about
//
//   sum(q) . mean + kDeviations * sqrt(G * sum(q^2) . variance)
//
// So a block costs about one product for each channel, however many heads share it.
namespace sinkwell::cpu::SINKWELL_ISA {

constexpr float kDeviations = 3;

/// With streaming positions, the keys are first turned back as if the block stood at position 0.
inline void summarise(const CheckedLayer& layer, float* keys, Index first_key,
                      std::byte* summaries) {
  const SummaryFormat format(layer.spec);
  Rotator rotator(layer.rotation, 1);
  for (Index i = 0; layer.spec.streaming && i < kRecallBlock; ++i) {
    rotator.rotate(keys + i * format.means, -first_key);
  }
  // The largest element is the unit, so that neither a square nor an f16 overflows.
  Largest largest;
  for (Index i = 0; i < kRecallBlock * format.means; i += kLanes) largest.take(abs(load(keys + i)));
  const float unit = std::max(largest.value(), std::numeric_limits<float>::min());
  const Index block = PageGrid(layer.rule).slot_of(first_key) / kRecallBlock;
  store(summaries + block * Index{sizeof unit}, unit);

  std::byte* to = summaries + format.offset(block);
  std::array<float, kSpreads> variances{};
  for (Index channel = 0; channel < format.means; channel += kLanes) {
    std::array<Floats, kRecallBlock> own;
    Floats mean{};
    for (Index i = 0; i < kRecallBlock; ++i) {
      own[i] = load(keys + i * format.means + channel) / unit;
      mean += own[i] * (1.0F / kRecallBlock);
    }
    store(to + 2 * channel, narrow_f16(mean));
    float* sums = &variances[channel % kSpreads];
    for (const Floats each : own) store(sums, madd(each - mean, each - mean, load(sums)));
  }
  for (Index i = 0; i < kSpreads; ++i) {
    const Index channels = std::max<Index>(1, ceil_div(layer.spec.head_dim - i, kSpreads));
    variances[i] = __builtin_sqrtf(variances[i] / static_cast<float>(kRecallBlock * channels));
  }
  for (Index i = 0; i < kSpreads; i += kLanes) {
    store(to + 2 * (format.means + i), narrow_f16(load(&variances[i])));
  }
}

inline void weigh_queries(const Problem& problem, const SequenceView& sequence, Index token,
                          Index kv_head, float* weights) {
  const Index means = problem.format.summaries.means;
  const Index position = position_for_recalled(problem.layer.spec, sequence.position_of(token), 0);
  const auto scale = static_cast<float>(problem.scale);
  const float spread = kDeviations * kDeviations * static_cast<float>(problem.group);
  std::fill_n(weights, means + kSpreads, 0.0F);
  Rotator rotator(problem.layer.rotation);
  RowBuffer query;
  for (Index head = kv_head * problem.group; head < (kv_head + 1) * problem.group; ++head) {
    read_row(row_of(problem.query, sequence.first_token + token, head), query.data());
    rotator.rotate(query.data(), position);
    for (Index i = 0; i < means; i += kLanes) {
      const Floats own = load(&query[i]) * scale;
      float* squares = weights + means + i % kSpreads;
      store(weights + i, load(weights + i) + own);
      store(squares, madd(own * spread, own, load(squares)));
    }
  }
}

inline std::array<float, kPageBlocks> match(const SummaryFormat& format, const float* weights,
                                            const std::byte* summaries, const std::byte* later) {
  const auto at = [&](Index block, Index i) { return summaries + format.offset(block) + 2 * i; };
  std::array<Floats, kPageBlocks> means{};
  std::array<Floats, kPageBlocks> variances{};
  __builtin_prefetch(later);
  for (Index i = 0; i < format.means; i += kLanes) {
    __builtin_prefetch(later + kCacheLine + 2 * kPageBlocks * i);
    if (kLanes == kStrip) __builtin_prefetch(later + 2 * kCacheLine + 2 * kPageBlocks * i);
    SINKWELL_UNROLL
    for (Index block = 0; block < kPageBlocks; ++block) {
      means[block] = madd(load(weights + i), widen_f16(load<Halves>(at(block, i))), means[block]);
    }
  }
  SINKWELL_UNROLL
  for (Index block = 0; block < kPageBlocks; ++block) {
    __builtin_prefetch(later + format.bytes - (kPageBlocks - block) * kCacheLine);
    SINKWELL_UNROLL
    for (Index i = format.means; i < format.means + kSpreads; i += kLanes) {
      const Floats deviation = widen_f16(load<Halves>(at(block, i)));
      variances[block] = madd(load(weights + i) * deviation, deviation, variances[block]);
    }
  }
  const Floats mean = across_lanes_of_four<Sum>(means);
  const Floats variance = across_lanes_of_four<Sum>(variances);
  auto scores = load<std::array<float, kPageBlocks>>(summaries);
  SINKWELL_UNROLL
  for (Index i = 0; i < kPageBlocks; ++i) scores[i] *= mean[i] + __builtin_sqrtf(variance[i]);
  return scores;
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
