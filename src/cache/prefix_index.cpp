// The public PrefixIndex and PrefixPin: handles that lock, check and pass on.
#include <mutex>
#include <utility>

#include "cache/cache_state.h"
#include "cache/handles.h"
#include "cache/prefixes.h"
#include "cache/sequence_state.h"
#include "core/refusal.h"
#include "sinkwell/prefix.h"

namespace sinkwell {

struct detail::PinState {
  explicit PinState(std::shared_ptr<CacheState> owner) : cache(std::move(owner)) {}
  PinState(const PinState&) = delete;
  PinState& operator=(const PinState&) = delete;
  PinState(PinState&&) = delete;
  PinState& operator=(PinState&&) = delete;
  ~PinState() { release(); }

  void release() {
    const std::scoped_lock lock(cache->mutex);
    const Pinned gone = std::exchange(pinned, {});
    if (gone.checkpoint && gone.checkpoint->is_kept())
      gone.checkpoint->keeper->unpin(*gone.checkpoint);
  }

  std::shared_ptr<CacheState> cache;
  Pinned pinned;
};

namespace {

using detail::CacheState;
using detail::SequenceState;

CacheState& cache_of(const PrefixIndex& index) {
  return *detail::Access::state(index, "PrefixIndex");
}

}  // namespace

PrefixIndex::PrefixIndex(Cache& cache, const PrefixOptions& options)
    : state_(detail::state_of(cache)) {
  const std::scoped_lock lock(state_->mutex);
  if (state_->prefixes) {
    refuse<StateError>("PrefixIndex: this cache has one already. Use that one, with namespaces to ",
                       "keep texts apart.");
  }
  state_->prefixes =
      std::make_shared<detail::Prefixes>(state_->pool, state_->options.rewind, options);
}

PrefixIndex& PrefixIndex::operator=(PrefixIndex&& other) noexcept {
  PrefixIndex taken(std::move(other));
  std::swap(state_, taken.state_);
  return *this;
}

PrefixIndex::~PrefixIndex() {
  if (!state_) return;
  const std::scoped_lock lock(state_->mutex);
  state_->prefixes.reset();
}

Sequence PrefixIndex::lookup(std::span<const std::int64_t> tokens, std::string_view name_space,
                             std::vector<std::byte>* state) {
  CacheState& own = cache_of(*this);
  auto sequence = std::make_shared<SequenceState>(state_);
  const std::scoped_lock lock(own.mutex);
  if (auto hit = own.prefixes->lookup(sequence->trail(), tokens, name_space, state)) {
    sequence->adopt(std::move(*hit));
  }
  return detail::Access::wrap<Sequence>(std::move(sequence));
}

PrefixMatch PrefixIndex::match(std::span<const std::int64_t> tokens,
                               std::string_view name_space) const {
  const std::scoped_lock lock(cache_of(*this).mutex);
  return state_->prefixes->match(tokens, name_space);
}

PrefixPin PrefixIndex::pin(std::span<const std::int64_t> tokens, std::string_view name_space) {
  CacheState& own = cache_of(*this);
  auto pin = std::make_shared<detail::PinState>(state_);
  const std::scoped_lock lock(own.mutex);
  pin->pinned = own.prefixes->pin(tokens, name_space);
  return detail::Access::wrap<PrefixPin>(std::move(pin));
}

std::int64_t PrefixPin::length() const {
  const detail::PinState& pin = *detail::Access::state(*this, "PrefixPin");
  const std::scoped_lock lock(pin.cache->mutex);
  return pin.pinned.history.length;
}

void PrefixPin::release() { detail::Access::state(*this, "PrefixPin")->release(); }

bool PrefixIndex::mark(Sequence& sequence, std::int64_t length) {
  const std::scoped_lock lock(cache_of(*this).mutex);
  SequenceState& own = idle_in(*state_, sequence, "mark");
  return state_->prefixes->mark(own.history(), own.trail(), length);
}

bool PrefixIndex::insert(Sequence& sequence, std::span<const std::int64_t> tokens,
                         std::string_view name_space,
                         std::optional<std::span<const std::byte>> state) {
  const std::scoped_lock lock(cache_of(*this).mutex);
  SequenceState& own = idle_in(*state_, sequence, "insert");
  return state_->prefixes->insert(own.history(), own.trail(), tokens, name_space, state);
}

void PrefixIndex::clear() {
  const std::scoped_lock lock(cache_of(*this).mutex);
  state_->prefixes->checkpoints().drop_unpinned();
}

PrefixStats PrefixIndex::stats() const {
  const std::scoped_lock lock(cache_of(*this).mutex);
  return state_->prefixes->stats();
}

}  // namespace sinkwell
