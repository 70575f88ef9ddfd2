#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <vector>

#include "cache/page_pool.h"
#include "core/layer.h"
#include "sinkwell/cache.h"

namespace sinkwell::detail {

/// A layer of the model that this cache attends.
struct CacheLayer : CheckedLayer {
  /// Which of a sequence's page lists it reads: its own, or that of the layer it shares.
  std::size_t list = 0;
};

/// What a cache's sequences and steps have in common. Each of them keeps it alive.
struct CacheState {
  CacheState(const std::vector<std::optional<Layer>>& model, const CacheOptions& given);

  /// Throws ArgumentError unless `index` names an attention layer.
  [[nodiscard]] const CacheLayer& layer(Index index) const;

  CacheOptions options;
  std::vector<std::optional<CacheLayer>> layers;
  /// For each page list, the index of the layer that stores into it.
  std::vector<Index> owners;

  /// Guards the pool and every sequence's bookkeeping. It is never held while attending.
  std::mutex mutex;
  PagePool pool;
};

}  // namespace sinkwell::detail
