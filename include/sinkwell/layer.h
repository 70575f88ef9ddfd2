#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "sinkwell/export.h"

namespace sinkwell {

inline constexpr std::int64_t kMaxHeadDim = 1024;
inline constexpr std::int64_t kMaxKvHeads = 65536;
/// The most tokens that a sequence can see in its life.
inline constexpr std::int64_t kMaxLength = std::int64_t{1} << 40;
/// `Layer::recall` reads blocks of so many tokens, and at most so many tokens.
inline constexpr std::int64_t kRecallBlock = 16;
inline constexpr std::int64_t kMaxRecall = 65536;

/// How the cache holds an element. The last three give each head of each token its own scale.
enum class Storage : std::uint8_t { f32, f16, bf16, fp8, int8, int4 };
/// In the order of `Storage`: their names in Python, in saved files and in exported programs.
inline constexpr auto kStorageNames =
    std::to_array<std::string_view>({"f32", "f16", "bf16", "fp8", "int8", "int4"});

/// The storage of keys and of values. One `Storage` converts to a pair of it.
struct StoragePair {
  constexpr StoragePair(Storage both) : key(both), value(both) {}
  constexpr StoragePair(Storage keys, Storage values) : key(keys), value(values) {}
  bool operator==(const StoragePair&) const = default;

  Storage key;
  Storage value;
};

/// Rotary position embedding, applied to queries and keys by `attention`.
struct Rope {
  /// Pair i turns by theta ** (-2i / dims) radians per position. 10,000 unless given.
  std::optional<double> theta = std::nullopt;
  /// How many leading channels are rotated: all, or two for each of `frequencies`, unless given.
  /// In a layer with `values_in_keys`, they are those that follow the values.
  std::optional<std::int64_t> dims = std::nullopt;
  /// Pairs are channels (2i, 2i + 1) in place of (i, i + dims / 2).
  bool interleaved = false;
  /// Radians per position for each pair, in place of `theta`.
  std::optional<std::vector<double>> frequencies = std::nullopt;
  /// A factor on cos and sin, as in YaRN.
  double magnitude = 1.0;

  bool operator==(const Rope&) const = default;
};

/// What one layer stores and what its queries see. The query at position p sees the key at
/// position j when j <= p and (j < sink_tokens or p - j < window).
struct Layer {
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  /// `head_dim` unless given.
  std::optional<std::int64_t> value_dim = std::nullopt;
  /// Values are the first `value_dim` channels of the keys, and are stored once.
  bool values_in_keys = false;
  /// How many recent tokens a query sees: itself included, sink tokens not counted.
  std::optional<std::int64_t> window = std::nullopt;
  /// How many of a sequence's first tokens stay visible for ever.
  std::int64_t sink_tokens = 0;
  /// In place of a window: a query sees the keys with p / chunk == j / chunk.
  std::optional<std::int64_t> chunk = std::nullopt;
  StoragePair storage = Storage::bf16;
  /// Without it, queries and keys are used as given.
  std::optional<Rope> rope = std::nullopt;
  /// Measure RoPE and ALiBi distances inside the cache, as StreamingLLM does. Needs a window.
  bool streaming = false;
  /// The index of an earlier, equal layer whose keys and values this one reads.
  std::optional<std::int64_t> shares = std::nullopt;
  /// The layer keeps all its keys, and each query also sees so many from before its window: the
  /// blocks that match it best, and the rest of the one in which the window begins. It is rounded
  /// up to whole blocks, and needs a window and the cpu.
  std::optional<std::int64_t> recall = std::nullopt;

  bool operator==(const Layer&) const = default;
};

/// Throws the ArgumentError that a cache would throw for this layer's own fields.
SINKWELL_API void validate(const Layer& layer);

/// Writes the layer's rule as a row-major [queries, keys] matrix, for a host's own attention.
SINKWELL_API void mask(const Layer& layer, std::span<const std::int64_t> query_positions,
                       std::span<const std::int64_t> key_positions, std::span<bool> visible);

}  // namespace sinkwell
