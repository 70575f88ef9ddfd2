// The public PrefixIndex: a handle that locks, checks and passes on.
#include <mutex>
#include <utility>

#include "cache/cache_state.h"
#include "cache/prefixes.h"
#include "cache/sequence_state.h"
#include "core/refusal.h"
#include "sinkwell/prefix.h"

namespace sinkwell {
namespace {

using detail::CacheState;
using detail::SequenceState;

SequenceState& idle_in(const CacheState& cache, const Sequence& sequence, std::string_view call) {
  SequenceState& state = *detail::state_of(sequence);
  if (state.cache().get() != &cache) refuse(call, ": the sequence belongs to another cache.");
  state.require_idle(call);
  return state;
}

}  // namespace

PrefixIndex::PrefixIndex(Cache& cache, const PrefixOptions& options) : cache_(cache.state()) {
  const std::scoped_lock lock(cache_->mutex);
  if (cache_->prefixes) {
    refuse<StateError>("PrefixIndex: this cache has one already. Use that one, with namespaces to ",
                       "keep texts apart.");
  }
  cache_->prefixes =
      std::make_unique<detail::Prefixes>(cache_->pool, cache_->options.rewind, options);
}

PrefixIndex& PrefixIndex::operator=(PrefixIndex&& other) noexcept {
  PrefixIndex taken(std::move(other));
  std::swap(cache_, taken.cache_);
  return *this;
}

PrefixIndex::~PrefixIndex() {
  if (!cache_) return;
  const std::scoped_lock lock(cache_->mutex);
  cache_->prefixes.reset();
}

CacheState& PrefixIndex::cache() const {
  if (!cache_) refuse<StateError>("This PrefixIndex has been moved from. Use the one it went to.");
  return *cache_;
}

Sequence PrefixIndex::lookup(std::span<const std::int64_t> tokens, std::string_view name_space,
                             std::vector<std::byte>* state) {
  CacheState& own = cache();
  auto sequence = std::make_shared<SequenceState>(cache_);
  sequence->trail().name_space = name_space;
  const std::scoped_lock lock(own.mutex);
  if (auto hit = own.prefixes->lookup(tokens, name_space, state)) sequence->adopt(std::move(*hit));
  return Sequence(std::move(sequence));
}

bool PrefixIndex::mark(Sequence& sequence, std::int64_t length) {
  const std::scoped_lock lock(cache().mutex);
  SequenceState& own = idle_in(*cache_, sequence, "mark");
  return cache_->prefixes->mark(own.history(), own.trail(), length);
}

bool PrefixIndex::insert(Sequence& sequence, std::span<const std::int64_t> tokens,
                         std::string_view name_space,
                         std::optional<std::span<const std::byte>> state) {
  const std::scoped_lock lock(cache().mutex);
  SequenceState& own = idle_in(*cache_, sequence, "insert");
  return cache_->prefixes->insert(own.history(), own.trail(), tokens, name_space, state);
}

void PrefixIndex::clear() {
  const std::scoped_lock lock(cache().mutex);
  cache_->prefixes->checkpoints().clear();
}

PrefixStats PrefixIndex::stats() const {
  const std::scoped_lock lock(cache().mutex);
  return cache_->prefixes->stats();
}

}  // namespace sinkwell
