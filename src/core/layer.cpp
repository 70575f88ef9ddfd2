#include "core/layer.h"

#include <cstddef>
#include <iterator>

#include "core/refusal.h"

namespace sinkwell {
namespace {

void check_shape(const Layer& layer) {
  check_bounds("Layer: kv_heads", layer.kv_heads, 1, kMaxKvHeads);
  check_bounds("Layer: head_dim", layer.head_dim, 1, kMaxHeadDim);
  check_bounds("Layer: value_dim", value_dim(layer), 1, kMaxHeadDim);
  for (const Storage storage : {layer.storage.key, layer.storage.value}) {
    check_bounds("Layer: the number of a storage type", static_cast<Index>(storage), 0,
                 std::ssize(kStorageNames) - 1);
  }
}

void check_values_in_keys(const Layer& layer) {
  if (value_dim(layer) > layer.head_dim) {
    refuse("Layer: values_in_keys needs value_dim (", value_dim(layer),
           ") to be at most head_dim (", layer.head_dim, ").");
  }
  if (layer.storage.key != layer.storage.value) {
    refuse("Layer: values_in_keys stores keys and values once. Give one storage type, not two.");
  }
}

void check_rule(const Layer& layer) {
  check_bounds("Layer: sink_tokens", layer.sink_tokens, 0, kMaxLength);
  if (layer.window) check_bounds("Layer: window", *layer.window, 1, kMaxLength);
  if (layer.chunk) check_bounds("Layer: chunk", *layer.chunk, 1, kMaxLength);
  if (layer.window && layer.chunk) {
    refuse("Layer: both window and chunk are given. Give one of them.");
  }
  if (layer.streaming && !layer.window) {
    refuse("Layer: streaming positions need a window. Give one, or turn streaming off.");
  }
  if (!layer.recall) return;
  check_bounds("Layer: recall", *layer.recall, 1, kMaxRecall);
  if (!layer.window) refuse("Layer: recall needs a window. Give one, or leave recall out.");
}

Layer checked(const Layer& layer) {
  check_shape(layer);
  check_rule(layer);
  if (layer.values_in_keys) check_values_in_keys(layer);
  if (layer.shares && *layer.shares < 0) {
    refuse("Layer: shares is ", *layer.shares, ", but must be the index of an earlier layer.");
  }
  return layer;
}

}  // namespace

CheckedLayer::CheckedLayer(const Layer& layer)
    : spec(checked(layer)),
      rule(spec),
      keeping(keeping_rule(spec)),
      rotation(make_rotation(spec)),
      outliers(spec, rotation) {}

void validate(const Layer& layer) { static_cast<void>(CheckedLayer(layer)); }

void mask(const Layer& layer, std::span<const std::int64_t> query_positions,
          std::span<const std::int64_t> key_positions, std::span<bool> visible) {
  const Rule rule = CheckedLayer(layer).rule;
  if (layer.recall) {
    refuse("mask: what a layer with recall sees depends on its queries and keys. Leave recall ",
           "out to get the part that it always sees.");
  }
  std::size_t cells = 0;
  if (__builtin_mul_overflow(query_positions.size(), key_positions.size(), &cells) ||
      cells != visible.size()) {
    refuse("mask: the result has room for ", visible.size(), " values, but needs ",
           query_positions.size(), " x ", key_positions.size(), ".");
  }
  for (const auto positions : {query_positions, key_positions}) {
    for (const Index position : positions) {
      check_bounds("mask: a position", position, 0, kMaxLength - 1);
    }
  }
  auto cell = visible.begin();
  for (const Index query : query_positions) {
    for (const Index key : key_positions) *cell++ = rule.sees(query, key);
  }
}

}  // namespace sinkwell
