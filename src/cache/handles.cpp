// The public Cache, Sequence and Step: handles that lock, check and pass on.
#include "sinkwell/cache.h"

#include <mutex>
#include <string_view>
#include <utility>

#include "cache/admission.h"
#include "cache/cache_state.h"
#include "cache/sequence_state.h"
#include "cache/step_state.h"
#include "core/refusal.h"

namespace sinkwell {
namespace {

void require_state(const void* state, std::string_view handle) {
  if (state == nullptr) {
    refuse<StateError>("This ", handle, " has been moved from. Use the one it went to.");
  }
}

}  // namespace

Sequence::Sequence(std::shared_ptr<detail::SequenceState> state) : state_(std::move(state)) {}

const std::shared_ptr<detail::SequenceState>& Sequence::state() const {
  require_state(state_.get(), "Sequence");
  return state_;
}

const std::shared_ptr<detail::SequenceState>& detail::state_of(const Sequence& sequence) {
  return sequence.state();
}

std::int64_t Sequence::length() const {
  const std::scoped_lock lock(state()->cache()->mutex);
  state_->require_live("length");
  return state_->length();
}

std::int64_t Sequence::rewindable() const {
  const std::scoped_lock lock(state()->cache()->mutex);
  state_->require_live("rewindable");
  return state_->rewindable();
}

void Sequence::rewind(std::int64_t tokens) {
  const std::scoped_lock lock(state()->cache()->mutex);
  state_->require_idle("rewind");
  state_->rewind(tokens);
}

Sequence Sequence::fork() const {
  auto child = std::make_shared<detail::SequenceState>(state()->cache());
  const std::scoped_lock lock(state_->cache()->mutex);
  state_->require_idle("fork");
  child->inherit(*state_);
  return Sequence(std::move(child));
}

void Sequence::free() {
  const std::scoped_lock lock(state()->cache()->mutex);
  state_->require_idle("free");
  state_->free();
}

Step::Step(detail::StepHandle state) : state_(std::move(state)) {}
Step::Step(Step&&) noexcept = default;
Step& Step::operator=(Step&&) noexcept = default;
Step::~Step() = default;

detail::StepState& Step::state() const {
  require_state(state_.get(), "Step");
  return *state_;
}
std::vector<std::int64_t> Step::positions() const { return state().positions(); }
const Layer& Step::layer(std::int64_t index) const { return state().cache().layer(index).spec; }
bool Step::is_open() const noexcept { return state_ && state_->is_open(); }

void Step::accept(const Sequence& sequence, std::int64_t tokens) {
  state().decide(*detail::state_of(sequence), [&](detail::StepPart& part) { part.accept(tokens); });
}

void Step::accept(const Sequence& sequence, std::span<const std::int64_t> path) {
  state().decide(*detail::state_of(sequence), [&](detail::StepPart& part) { part.accept(path); });
}

void Step::accept(const Sequence& sequence, std::initializer_list<std::int64_t> path) {
  accept(sequence, std::span(path));
}

void Step::commit() { state().commit(); }
void Step::abort() { state().abort(); }

Cache::Cache(const std::vector<std::optional<Layer>>& layers, const CacheOptions& options)
    : state_(std::make_shared<detail::CacheState>(layers, options)) {}

const std::shared_ptr<detail::CacheState>& Cache::state() const {
  require_state(state_.get(), "Cache");
  return state_;
}

Sequence Cache::new_sequence() {
  return Sequence(std::make_shared<detail::SequenceState>(state()));
}

Step Cache::step(std::span<const StepEntry> entries) {
  return Step(detail::StepState::begin(state(), entries));
}

Step Cache::step(std::initializer_list<StepEntry> entries) { return step(std::span(entries)); }

std::int64_t Cache::bytes_needed(std::span<const StepEntry> entries) const {
  const std::scoped_lock lock(state()->mutex);
  return detail::checked_bytes(*state_, entries, "bytes_needed");
}

std::int64_t Cache::bytes_needed(std::initializer_list<StepEntry> entries) const {
  return bytes_needed(std::span(entries));
}

std::int64_t Cache::longest_forward(std::span<const StepEntry> entries) const {
  const std::scoped_lock lock(state()->mutex);
  return detail::longest_forward(*state_, entries);
}

std::int64_t Cache::longest_forward(std::initializer_list<StepEntry> entries) const {
  return longest_forward(std::span(entries));
}

std::int64_t Cache::bytes_in_use() const {
  const std::scoped_lock lock(state()->mutex);
  return state_->pool.bytes_in_use();
}

std::optional<std::int64_t> Cache::bytes_available() const {
  const auto& max_bytes = state()->options.max_bytes;
  if (!max_bytes) return std::nullopt;
  return *max_bytes - bytes_in_use();
}

}  // namespace sinkwell
