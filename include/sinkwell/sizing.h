#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "sinkwell/cache.h"
#include "sinkwell/export.h"
#include "sinkwell/layer.h"

// What a layout will need, and how to share it out, before there is a cache.
namespace sinkwell {

/// What a cache will be asked to hold.
struct Usage {
  /// The most tokens of one sequence, an open step's tokens or tree nodes included.
  std::int64_t context = 0;
  /// The most sequences that are live at once, forks included.
  std::int64_t sequences = 1;
  /// As in `CacheOptions`.
  std::int64_t rewind = 0;
  Device device = Device::cpu;
};

/// The most that `bytes_in_use` can reach. With that as `max_bytes`, no step is refused for room.
[[nodiscard]] SINKWELL_API std::int64_t peak_bytes(
    const std::vector<std::optional<Layer>>& layers, const Usage& usage,
    std::optional<std::int64_t> max_forward = std::nullopt);

/// The largest `max_forward`, up to the context, whose `peak_bytes` is within `max_bytes`, or 0.
[[nodiscard]] SINKWELL_API std::int64_t longest_forward(
    const std::vector<std::optional<Layer>>& layers, const Usage& usage, std::int64_t max_bytes);

/// The layers from `begin` up to, and not including, `end`.
struct LayerRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  bool operator==(const LayerRange&) const = default;
};

/// One contiguous range for each weight, with lengths as nearly in proportion as they can be when
/// none is empty and every layer that shares stays with its owner.
[[nodiscard]] SINKWELL_API std::vector<LayerRange> split_layers(
    const std::vector<std::optional<Layer>>& layers, std::span<const double> weights);

}  // namespace sinkwell
