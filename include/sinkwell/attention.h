#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "sinkwell/cache.h"
#include "sinkwell/export.h"
#include "sinkwell/tensor.h"
#include "sinkwell/threads.h"

namespace sinkwell {

/// Fill this with designated initialisers: fields are only ever appended. Tensors hold the step's
/// sequences one after another.
struct AttentionArgs {
  Step& step;
  std::int64_t layer = 0;
  /// [tokens, query_heads, head_dim]. Head h reads KV head h / (query_heads / kv_heads).
  ConstTensor query = {};
  /// [tokens, kv_heads, head_dim]. Not for a layer that shares.
  std::optional<ConstTensor> key = std::nullopt;
  /// [tokens, kv_heads, value_dim]. Not for a layer that shares or has its values in its keys.
  std::optional<ConstTensor> value = std::nullopt;
  /// [tokens, query_heads, value_dim]. It may be `query` itself, but not overlap it otherwise.
  Tensor out = {};
  /// If given, receives the log of the softmax denominator as row-major [tokens, query_heads].
  std::optional<std::span<float>> lse = std::nullopt;
  /// head_dim ** -0.5 unless given.
  std::optional<double> scale = std::nullopt;
  /// Scaled scores become softcap * tanh(score / softcap).
  std::optional<double> softcap = std::nullopt;
  /// One logit per query head that joins the softmax denominator, neither scaled nor capped.
  std::optional<std::span<const float>> sinks = std::nullopt;
  /// One slope per query head; slope * distance is subtracted from each score.
  std::optional<std::span<const float>> alibi_slopes = std::nullopt;
  /// Called on the calling thread between pieces of work. Throw from it to cancel the call: the
  /// exception passes through, and the layer counts as not attended.
  std::function<void()> poll = nullptr;
  Threads threads = {};
  /// For a cache on a GPU, the stream on which the work is queued: the default stream unless
  /// given. All tensors, `lse`, `sinks` and `alibi_slopes` are then in that device's memory.
  std::optional<void*> stream = std::nullopt;
  /// False keeps this layer causal in a step that has spans.
  bool spans = true;
  /// [tokens, kv_heads or 1, up to 2^20], in the host's memory. A query sees a key only if the rule
  /// allows it and this lists its block. Order and repeats do not matter, and -1 lists nothing.
  std::optional<Integers<3>> select = std::nullopt;
  /// Block i has the positions from i * select_block up to (i + 1) * select_block.
  std::int64_t select_block = 1;
};

/// Stores the step's keys and values for one layer, then attends over what each query sees.
SINKWELL_API void attention(const AttentionArgs& args);

}  // namespace sinkwell
