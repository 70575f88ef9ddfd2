// The public Cache, Sequence and Step: handles that lock, check and pass on.
#include "cache/handles.h"

#include <mutex>
#include <utility>

#include "cache/admission.h"
#include "cache/cache_state.h"
#include "cache/reading.h"
#include "cache/sequence_state.h"
#include "cache/step_state.h"

namespace sinkwell {

using detail::Access;
using detail::state_of;

const std::shared_ptr<detail::CacheState>& detail::state_of(const Cache& cache) {
  return Access::state(cache, "Cache");
}

const std::shared_ptr<detail::SequenceState>& detail::state_of(const Sequence& sequence) {
  return Access::state(sequence, "Sequence");
}

detail::SequenceState& detail::idle_in(const CacheState& cache, const Sequence& sequence,
                                       std::string_view call) {
  SequenceState& state = *state_of(sequence);
  if (state.cache().get() != &cache) refuse(call, ": the sequence belongs to another cache.");
  state.require_idle(call);
  return state;
}

detail::StepState& detail::state_of(const Step& step) { return *Access::state(step, "Step"); }

std::int64_t Sequence::length() const {
  const std::scoped_lock lock(state_of(*this)->cache()->mutex);
  state_->require_live("length");
  return state_->length();
}

std::int64_t Sequence::rewindable() const {
  const std::scoped_lock lock(state_of(*this)->cache()->mutex);
  state_->require_live("rewindable");
  return state_->rewindable();
}

void Sequence::rewind(std::int64_t tokens) {
  const std::scoped_lock lock(state_of(*this)->cache()->mutex);
  state_->require_idle("rewind");
  state_->rewind(tokens);
}

Sequence Sequence::fork() const {
  auto child = std::make_shared<detail::SequenceState>(state_of(*this)->cache());
  const std::scoped_lock lock(state_->cache()->mutex);
  state_->require_idle("fork");
  child->inherit(*state_);
  return Access::wrap<Sequence>(std::move(child));
}

void Sequence::free() {
  const std::scoped_lock lock(state_of(*this)->cache()->mutex);
  state_->require_idle("free");
  state_->free();
}

StoredTokens Sequence::read(std::int64_t layer) const {
  const detail::Reading reading(*state_of(*this), layer);
  const Layer& spec = state_->cache()->layer(layer).spec;
  const Index heads = reading.tokens() * spec.kv_heads;
  StoredTokens tokens{std::vector<Index>(reading.tokens()),
                      std::vector<float>(heads * spec.head_dim),
                      std::vector<float>(heads * value_dim(spec)),
                      spec.kv_heads,
                      spec.head_dim,
                      value_dim(spec)};
  reading.copy(tokens.positions.data(), tokens.keys.data(), tokens.values.data());
  return tokens;
}

Step::Step(Step&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}

Step& Step::operator=(Step&& other) noexcept {
  Step taken(std::move(other));
  std::swap(state_, taken.state_);
  return *this;
}

Step::~Step() { const detail::StepHandle last(state_); }

std::vector<std::int64_t> Step::positions() const { return state_of(*this).positions(); }
const Layer& Step::layer(std::int64_t index) const {
  return state_of(*this).cache().layer(index).spec;
}
Device Step::device() const { return state_of(*this).cache().options.device; }
bool Step::is_open() const noexcept { return state_ != nullptr && state_->is_open(); }

void Step::accept(const Sequence& sequence, std::int64_t tokens) {
  state_of(*this).decide(*state_of(sequence), [&](detail::StepPart& part) { part.accept(tokens); });
}

void Step::accept(const Sequence& sequence, std::span<const std::int64_t> path) {
  state_of(*this).decide(*state_of(sequence), [&](detail::StepPart& part) { part.accept(path); });
}

void Step::accept(const Sequence& sequence, std::initializer_list<std::int64_t> path) {
  accept(sequence, std::span(path));
}

void Step::commit() { state_of(*this).commit(); }
void Step::abort() { state_of(*this).abort(); }

Cache::Cache(const std::vector<std::optional<Layer>>& layers, const CacheOptions& options)
    : state_(std::make_shared<detail::CacheState>(layers, options)) {}

Sequence Cache::new_sequence() {
  return Access::wrap<Sequence>(std::make_shared<detail::SequenceState>(state_of(*this)));
}

Step Cache::step(std::span<const StepEntry> entries) {
  return Access::wrap<Step>(detail::StepState::begin(state_of(*this), entries).release());
}

Step Cache::step(std::initializer_list<StepEntry> entries) { return step(std::span(entries)); }

std::int64_t Cache::bytes_needed(std::span<const StepEntry> entries) const {
  const std::scoped_lock lock(state_of(*this)->mutex);
  return detail::checked_bytes(*state_, entries, "bytes_needed");
}

std::int64_t Cache::bytes_needed(std::initializer_list<StepEntry> entries) const {
  return bytes_needed(std::span(entries));
}

std::int64_t Cache::longest_forward(std::span<const StepEntry> entries) const {
  const std::scoped_lock lock(state_of(*this)->mutex);
  return detail::longest_forward(*state_, entries);
}

std::int64_t Cache::longest_forward(std::initializer_list<StepEntry> entries) const {
  return longest_forward(std::span(entries));
}

std::int64_t Cache::bytes_in_use() const {
  const std::scoped_lock lock(state_of(*this)->mutex);
  return state_->pool.bytes_in_use();
}

std::optional<std::int64_t> Cache::bytes_available() const {
  const auto& max_bytes = state_of(*this)->options.max_bytes;
  if (!max_bytes) return std::nullopt;
  return *max_bytes - bytes_in_use();
}

void Cache::trim() {
  const std::scoped_lock lock(state_of(*this)->mutex);
  state_->pool.store().require_healthy();
  state_->pool.trim();
}

}  // namespace sinkwell
