#include "cache/cache_state.h"

#include <iterator>
#include <limits>
#include <string>
#include <utility>

#include "cache/prefixes.h"
#include "cache/step_state.h"
#include "core/refusal.h"

namespace sinkwell::detail {
namespace {

CacheOptions checked(CacheOptions options) {
  if (options.max_forward) check_bounds("Cache: max_forward", *options.max_forward, 1, kMaxLength);
  check_bounds("Cache: rewind", options.rewind, 0, kMaxLength);
  if (options.max_bytes) {
    check_bounds("Cache: max_bytes", *options.max_bytes, 0, std::numeric_limits<Index>::max());
  }
  options.allocator = nullptr;  // It need not outlive the call. The store has a copy.
  return options;
}

/// The layer without the fields that two equal layers may spell differently.
Layer comparable(Layer layer) {
  layer.value_dim = value_dim(layer);
  layer.rope.reset();
  layer.shares.reset();
  return layer;
}

std::size_t shared_list(const std::vector<std::optional<CacheLayer>>& earlier,
                        const CheckedLayer& layer, Index shares) {
  const std::string start = message("Cache: layer ", earlier.size(), " shares layer ", shares);
  if (shares >= std::ssize(earlier)) refuse(start, ", but can only share an earlier layer.");
  const auto& owner = earlier[static_cast<std::size_t>(shares)];
  if (!owner) refuse(start, ", which is not an attention layer of this cache.");
  if (const auto origin = owner->spec.shares) {
    refuse(start, ", which stores nothing. Share layer ", *origin, " instead.");
  }
  if (comparable(owner->spec) != comparable(layer.spec) || owner->rotation != layer.rotation) {
    refuse(start, ", but the two differ. Apart from shares, every field must be equal.");
  }
  return owner->list;
}

}  // namespace

CacheState::CacheState(const std::vector<std::optional<Layer>>& model, const CacheOptions& given)
    : options(checked(given)), pool(open_page_store(given, model)) {
  if (model.empty()) refuse("Cache: there are no layers. Give one for each layer of the model.");
  for (const auto& spec : model) {
    if (!spec) {
      layers.emplace_back();
      continue;
    }
    CacheLayer next{CheckedLayer(*spec), owners.size()};
    static_cast<void>(pool.store().page_bytes(*spec));  // refuses what the device does not have
    if (spec->shares) {
      next.list = shared_list(layers, next, *spec->shares);
    } else {
      owners.push_back(std::ssize(layers));
    }
    layers.emplace_back(std::move(next));
  }
}

CacheState::~CacheState() = default;

std::unique_ptr<StepState> CacheState::take_spare_step() {
  const std::scoped_lock lock(mutex);
  for (std::unique_ptr<StepState>& spare : spare_steps) {
    if (spare) return std::move(spare);
  }
  return nullptr;
}

void CacheState::keep_spare_step(std::unique_ptr<StepState> step) noexcept {
  const std::scoped_lock lock(mutex);
  for (std::unique_ptr<StepState>& spare : spare_steps) {
    if (!spare) std::swap(spare, step);
  }
}

const CacheLayer& CacheState::layer(Index index, std::string_view call) const {
  if (index < 0 || index >= std::ssize(layers)) {
    check_bounds(message(call, ": layer"), index, 0, std::ssize(layers) - 1);
  }
  const auto& found = layers[static_cast<std::size_t>(index)];
  if (!found) refuse(call, ": layer ", index, " is not an attention layer of this cache.");
  return *found;
}

}  // namespace sinkwell::detail
