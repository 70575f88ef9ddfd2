#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "cache/page_pool.h"
#include "core/layer.h"
#include "sinkwell/cache.h"

namespace sinkwell::detail {

class Prefixes;

/// A layer of the model that this cache attends.
struct CacheLayer : CheckedLayer {
  /// Which of a sequence's page lists it reads: its own, or that of the layer it shares.
  std::size_t list = 0;
};

/// What a cache's sequences and steps have in common. Each of them keeps it alive.
struct CacheState {
  CacheState(const std::vector<std::optional<Layer>>& model, const CacheOptions& given);
  CacheState(const CacheState&) = delete;
  CacheState& operator=(const CacheState&) = delete;
  CacheState(CacheState&&) = delete;
  CacheState& operator=(CacheState&&) = delete;
  ~CacheState();

  /// Throws ArgumentError unless `index` names an attention layer.
  [[nodiscard]] const CacheLayer& layer(Index index, std::string_view call = "attention") const;

  /// Ended steps are used again, so that a steady decode step allocates nothing. Both take the
  /// mutex. Null if there is none.
  std::unique_ptr<StepState> take_spare_step();
  void keep_spare_step(std::unique_ptr<StepState> step) noexcept;

  CacheOptions options;
  std::vector<std::optional<CacheLayer>> layers;
  /// For each page list, the index of the layer that stores into it.
  std::vector<Index> owners;

  /// Guards the pool and every sequence's bookkeeping. It is never held while attending.
  std::mutex mutex;
  PagePool pool;
  /// Null unless the cache has a `PrefixIndex`.
  std::shared_ptr<Prefixes> prefixes;
  /// Where a step's sequences are sorted to find one that is listed twice.
  mutable std::vector<const SequenceState*> listed;
  std::array<std::unique_ptr<StepState>, 16> spare_steps;
};

}  // namespace sinkwell::detail
