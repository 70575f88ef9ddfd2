#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "core/batch.h"
#include "sinkwell/cache.h"

// The checks that every kind of attention call shares. Each throws ArgumentError.
namespace sinkwell {

/// What the kinds have in common.
struct Call {
  ConstTensor query;
  Tensor out;
  std::optional<std::span<float>> lse;
  std::optional<double> scale;
  std::optional<double> softcap;
  std::optional<std::span<const float>> sinks;
  /// On another device, the values of `sinks` and of slopes are out of the host's reach.
  Device device = Device::cpu;
};

/// The batch, without its sequences, for queries of `tokens` x `head_dim`.
Batch checked_call(const Call& call, const CheckedLayer& layer, Index tokens, Index head_dim);

/// What a call on a `Layer`'s own pages has besides.
struct LayerInputs {
  std::optional<ConstTensor> key;
  std::optional<ConstTensor> value;
  std::optional<std::span<const float>> alibi_slopes;
};

Batch checked_layer_call(const Call& call, const LayerInputs& inputs, const CheckedLayer& layer,
                         Index tokens);

/// The batch, without its sequences, that only stores.
Batch checked_store(const ConstTensor& key, const std::optional<ConstTensor>& value,
                    const CheckedLayer& layer, Index tokens);

/// These give null for what is not given.
const float* checked_slopes(std::string_view name,
                            const std::optional<std::span<const float>>& slopes, Index heads);
float* checked_lse(std::string_view name, const std::optional<std::span<float>>& lse, Index tokens,
                   Index heads);
void check_lse_size(std::string_view name, std::span<const float> lse, Index tokens, Index heads);

}  // namespace sinkwell
