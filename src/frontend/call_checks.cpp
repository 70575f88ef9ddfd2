#include "frontend/call_checks.h"

#include <array>
#include <cmath>
#include <iterator>
#include <limits>

#include "core/float_mode.h"
#include "core/refusal.h"
#include "frontend/tensor_checks.h"

namespace sinkwell {
namespace {

constexpr double kSmallestSoftcap = 1e-6;

/// `may_be_off` admits -inf, the logit of a head without a sink.
const float* checked_per_head(std::string_view name,
                              const std::optional<std::span<const float>>& values, Index heads,
                              bool may_be_off, Device device) {
  if (!values) return nullptr;
  if (std::ssize(*values) != heads) {
    refuse(name, " has ", values->size(), " values, but needs one for each of the ", heads,
           " query heads.");
  }
  if (device != Device::cpu) return values->data();
  for (const float value : *values) {
    if (may_be_off && value == -std::numeric_limits<float>::infinity()) continue;
    checked_number(name, value);
  }
  return values->data();
}

/// A key or a value, which a layer either needs or, for `unless`, does not take.
ConstTensor checked_input(std::string_view name, const std::optional<ConstTensor>& tensor,
                          const std::array<Index, 3>& expected, std::string_view axes,
                          std::string_view unless) {
  if (!unless.empty()) {
    if (tensor) refuse(name, " is given, but this layer ", unless, ". Leave it out.");
    return {};
  }
  if (!tensor) refuse(name, " is missing. Give one of shape ", to_text(expected), ".");
  check_tensor(name, *tensor, expected, axes);
  return *tensor;
}

}  // namespace

const float* checked_slopes(std::string_view name,
                            const std::optional<std::span<const float>>& slopes, Index heads) {
  return checked_per_head(name, slopes, heads, false, Device::cpu);
}

void check_lse_size(std::string_view name, std::span<const float> lse, Index tokens, Index heads) {
  if (std::ssize(lse) != tokens * heads) {
    refuse(name, " has room for ", lse.size(), " values, but needs ", tokens, " x ", heads,
           ": [tokens, query heads].");
  }
}

float* checked_lse(std::string_view name, const std::optional<std::span<float>>& lse, Index tokens,
                   Index heads) {
  if (!lse) return nullptr;
  check_lse_size(name, *lse, tokens, heads);
  return lse->data();
}

Batch checked_call(const Call& call, const CheckedLayer& layer, Index tokens, Index head_dim) {
  const Layer& spec = layer.spec;
  const Index heads = call.query.shape[1];
  if (heads < 1 || heads % spec.kv_heads != 0) {
    refuse("attention: query has shape ", to_text(call.query.shape), ", but its ", heads,
           " heads must be a multiple of the ", spec.kv_heads,
           " kv_heads: [tokens, query heads, head_dim].");
  }
  check_tensor("attention: query", call.query, {tokens, heads, head_dim},
               "[tokens, query heads, head_dim]");
  check_tensor("attention: out", call.out, {tokens, heads, value_dim(spec)},
               "[tokens, query heads, value_dim]");
  check_writable("attention: out", call.out);
  check_apart_or_same("attention: out", call.out, "query", call.query);

  const double scale = call.scale.value_or(1 / std::sqrt(static_cast<double>(spec.head_dim)));
  return {
      .layer = layer,
      .group = heads / spec.kv_heads,
      .query = call.query,
      .out = call.out,
      .lse = checked_lse("attention: lse", call.lse, tokens, heads),
      .scale = checked_number("attention: scale", scale),
      .softcap =
          call.softcap ? checked_number("attention: softcap", *call.softcap, kSmallestSoftcap) : 0,
      .sinks = checked_per_head("attention: sinks", call.sinks, heads, true, call.device),
  };
}

// Keys and values are stored before any output is written, so `out` may overlap them.
Batch checked_layer_call(const Call& call, const LayerInputs& inputs, const CheckedLayer& layer,
                         Index tokens) {
  const StandardFloatMode mode;
  const Layer& spec = layer.spec;
  Batch batch = checked_call(call, layer, tokens, spec.head_dim);
  const std::string_view no_key = spec.shares ? "shares another's keys and values" : "";
  const std::string_view no_value = spec.values_in_keys ? "has its values in its keys" : no_key;
  batch.key = checked_input("attention: key", inputs.key, {tokens, spec.kv_heads, spec.head_dim},
                            "[tokens, kv_heads, head_dim]", no_key);
  batch.value =
      checked_input("attention: value", inputs.value, {tokens, spec.kv_heads, value_dim(spec)},
                    "[tokens, kv_heads, value_dim]", no_value);
  batch.alibi_slopes = checked_per_head("attention: alibi_slopes", inputs.alibi_slopes,
                                        call.query.shape[1], false, call.device);
  return batch;
}

Batch checked_store(const ConstTensor& key, const std::optional<ConstTensor>& value,
                    const CheckedLayer& layer, Index tokens) {
  const Layer& spec = layer.spec;
  if (spec.shares) {
    refuse("store: this layer shares the keys and values of layer ", *spec.shares,
           ". Store them there.");
  }
  return {.layer = layer,
          .group = 0,
          .key = checked_input("store: key", key, {tokens, spec.kv_heads, spec.head_dim},
                               "[tokens, kv_heads, head_dim]", ""),
          .value = checked_input("store: value", value, {tokens, spec.kv_heads, value_dim(spec)},
                                 "[tokens, kv_heads, value_dim]",
                                 spec.values_in_keys ? "has its values in its keys" : "")};
}

}  // namespace sinkwell
