#include "sinkwell/sizing.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>

#include "cache/budget.h"
#include "cache/cache_state.h"
#include "core/float_mode.h"
#include "core/refusal.h"

namespace sinkwell {
namespace {

using detail::CacheState;
using detail::kTooManyBytes;

CacheOptions checked_options(const Usage& usage) {
  check_bounds("context", usage.context, 1, kMaxLength);
  check_bounds("sequences", usage.sequences, 1, kMaxLength);
  check_bounds("rewind", usage.rewind, 0, kMaxLength);
  return {.rewind = usage.rewind, .device = usage.device};
}

Index peak(const CacheState& layout, const Usage& usage, Index forward) {
  // A fork that writes into a shared page holds both it and its copy until the step ends.
  const Index copies = usage.sequences > 1 ? 1 : 0;
  Index bytes = 0;
  for (const Index owner : layout.owners) {
    const CheckedLayer& layer = layout.layer(owner);
    const Index pages = detail::most_pages(layer.keeping, usage.context, forward, usage.rewind);
    bytes = detail::add_product(bytes, pages + copies, layout.pool.store().page_bytes(layer.spec));
  }
  return detail::add_product(0, usage.sequences, bytes);
}

/// The layers at which a shard may start, and last the count of layers.
std::vector<Index> borders_of(const CacheState& layout) {
  std::vector<Index> borders{std::ssize(layout.layers)};
  Index first_read = borders[0];
  for (Index index = borders[0] - 1; index >= 0; --index) {
    const auto& layer = layout.layers[index];
    first_read = std::min(first_read, layer ? layer->spec.shares.value_or(index) : index);
    if (first_read == index) borders.push_back(index);
  }
  std::ranges::reverse(borders);
  return borders;
}

double checked_total(std::span<const double> weights) {
  if (weights.empty()) refuse("split_layers: there are no weights. Give one for each shard.");
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (const double weight : weights) {
    if (!std::isfinite(weight) || weight <= 0) {
      refuse("split_layers: a weight is ", weight, ", but must be positive and finite.");
    }
  }
  if (!std::isfinite(total)) refuse("split_layers: the weights' sum overflows. Scale them down.");
  return total;
}

}  // namespace

std::int64_t peak_bytes(const std::vector<std::optional<Layer>>& layers, const Usage& usage,
                        std::optional<std::int64_t> max_forward) {
  const CacheState layout(layers, checked_options(usage));
  if (max_forward) check_bounds("max_forward", *max_forward, 1, kMaxLength);
  const Index bytes = peak(layout, usage, max_forward.value_or(usage.context));
  if (bytes == kTooManyBytes) {
    refuse("peak_bytes: that takes 2^63 bytes or more. Lower the context or the sequences.");
  }
  return bytes;
}

std::int64_t longest_forward(const std::vector<std::optional<Layer>>& layers, const Usage& usage,
                             std::int64_t max_bytes) {
  const CacheState layout(layers, checked_options(usage));
  check_bounds("max_bytes", max_bytes, 0, kTooManyBytes);
  return detail::longest_within(max_bytes, usage.context,
                                [&](Index forward) { return peak(layout, usage, forward); });
}

std::vector<LayerRange> split_layers(const std::vector<std::optional<Layer>>& layers,
                                     std::span<const double> weights) {
  const StandardFloatMode mode;  // so that every shard finds the same ranges
  const double total = checked_total(weights);
  const std::vector<Index> borders = borders_of(CacheState(layers, {}));
  const Index most_shards = std::ssize(borders) - 1;
  if (std::ssize(weights) > most_shards) {
    refuse("split_layers: there are ", weights.size(), " shards, but these ", layers.size(),
           " layers make at most ", most_shards, " ranges that keep shared keys together. ",
           "Use fewer shards.");
  }

  std::vector<LayerRange> ranges;
  auto begin = borders.begin();
  double so_far = 0;
  for (const double weight : weights) {
    so_far += weight;
    const double ideal = so_far / total * static_cast<double>(layers.size());
    const auto distance = [ideal](Index at) { return std::abs(static_cast<double>(at) - ideal); };
    const Index later_shards = std::ssize(weights) - std::ssize(ranges) - 1;
    const auto end =
        std::ranges::min_element(begin + 1, borders.end() - later_shards, {}, distance);
    ranges.push_back({*begin, *end});
    begin = end;
  }
  return ranges;
}

}  // namespace sinkwell
