#pragma once

#include <cstddef>
#include <span>

#include "core/layer.h"
#include "core/range.h"

namespace sinkwell {

/// Turns one head of `TokenRows` back into the caller's channels, of which `to` has one float each.
/// `scale` points to the head's own, and is not read unless the storage is quantised.
void decode_head(Storage storage, const std::byte* row, const std::byte* scale,
                 std::span<float> to);
/// The same for a key, whose `outliers` point to the head's own words.
void decode_key(const CheckedLayer& layer, const std::byte* row, const std::byte* scale,
                const std::byte* outliers, float* to);

}  // namespace sinkwell
