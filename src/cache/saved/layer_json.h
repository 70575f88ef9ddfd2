#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/cache_state.h"

// A model's layers as a header spells them.
namespace sinkwell::saved {

inline constexpr std::size_t kMaxLayers = 4096;

using Layers = std::vector<std::optional<Layer>>;

Layers layers_of(const detail::CacheState& cache);

std::string print_layers(const Layers& layers);

/// Throws FormatError unless a cache could be made of them.
Layers parse_layers(std::string_view text);

/// Throws FormatError, with the first difference, unless the layers mean the same as the cache's.
void require_equal(const Layers& layers, const detail::CacheState& cache);

}  // namespace sinkwell::saved
