#include "cache/step_state.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <mutex>
#include <new>
#include <utility>

#include "core/refusal.h"

namespace sinkwell::detail {
namespace {

/// total + count * size, or the largest Index if that overflows: no budget has room for either.
Index add_product(Index total, Index count, Index size) {
  Index product = 0;
  if (__builtin_mul_overflow(count, size, &product) ||
      __builtin_add_overflow(total, product, &total)) {
    return std::numeric_limits<Index>::max();
  }
  return total;
}

void check_max_forward(const CacheOptions& options, std::span<const StepEntry> entries) {
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (options.max_forward && entries[i].tokens > *options.max_forward) {
      refuse("step: sequence ", i, " brings ", entries[i].tokens, " tokens, but max_forward is ",
             *options.max_forward, ". Split the input or raise max_forward.");
    }
  }
}

void check_room(const CacheState& cache, Index bytes) {
  const auto check = [&](Index limit, std::string_view name, std::string_view advice) {
    const Index room = limit - cache.pool.bytes_in_use();
    if (bytes <= room) return;
    throw CapacityError(message("step: needs ", bytes, " bytes, but ", name, " (", limit,
                                ") leaves ", room, ", which is ", bytes - room, " short. ", advice),
                        bytes - room);
  };
  if (cache.options.max_bytes) {
    check(*cache.options.max_bytes, "max_bytes",
          "Free a sequence, bring fewer tokens or raise max_bytes.");
  }
  check(cache.pool.store().capacity(), "the device's memory",
        "Free a sequence or bring fewer tokens.");
}

}  // namespace

/// Sole use of an open step, so that it cannot end under a call that is running on it.
class StepState::Turn {
 public:
  Turn(StepState& step, std::string_view call) : status_(&step.status_) {
    Status found = Status::open;
    if (status_->compare_exchange_strong(found, Status::busy)) return;
    if (found == Status::ended) {
      refuse<StateError>(call, ": the step has ended. Begin another with Cache.step.");
    }
    refuse<StateError>(call, ": another call is running on this step. Make one call at a time.");
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  Turn(Turn&&) = delete;
  Turn& operator=(Turn&&) = delete;
  ~Turn() { *status_ = after_; }

  void end_step() { after_ = Status::ended; }

 private:
  std::atomic<Status>* status_;
  Status after_ = Status::open;
};

Index StepState::checked_bytes(const CacheState& cache, std::span<const StepEntry> entries,
                               std::string_view call) {
  Index bytes = 0;
  std::vector<const SequenceState*> seen;
  for (const StepEntry& entry : entries) {
    const SequenceState& sequence = *entry.sequence.state();
    if (sequence.cache().get() != &cache) {
      refuse(call, ": sequence ", seen.size(), " belongs to another cache.");
    }
    sequence.require_idle(call);
    const Index length = sequence.length();
    if (entry.tokens < 0 || entry.tokens > kMaxLength - length) {
      refuse(call, ": sequence ", seen.size(), " brings ", entry.tokens,
             " tokens, but can take from 0 to ", kMaxLength - length, ": positions end at 2^40.");
    }
    for (const PageList& list : sequence.lists()) {
      const Index pages = list.pages_needed({length, length + entry.tokens});
      bytes = add_product(bytes, pages, list.page_bytes());
    }
    seen.push_back(&sequence);
  }
  std::ranges::sort(seen);
  if (std::ranges::adjacent_find(seen) != seen.end()) {
    refuse(call, ": a sequence is listed twice. List it once, with all its tokens.");
  }
  return bytes;
}

Index StepState::bytes_needed(CacheState& cache, std::span<const StepEntry> entries) {
  const std::scoped_lock lock(cache.mutex);
  return checked_bytes(cache, entries, "bytes_needed");
}

StepState::StepState(std::shared_ptr<CacheState> cache, std::span<const StepEntry> entries)
    : cache_(std::move(cache)), stored_(cache_->owners.size()) {
  sequences_.reserve(entries.size());
  views_.reserve(entries.size());
  check_max_forward(cache_->options, entries);

  const std::scoped_lock lock(cache_->mutex);
  const Index bytes = checked_bytes(*cache_, entries, "step");
  check_room(*cache_, bytes);
  for (const StepEntry& entry : entries) {
    const Index length = sequences_.emplace_back(entry.sequence.state())->length();
    views_.push_back({{}, {length, length + entry.tokens}, tokens_});
    tokens_ = add_product(tokens_, entry.tokens, 1);
  }
  reserve(bytes);
}

void StepState::reserve(Index bytes) {
  const Index before = cache_->pool.bytes_in_use();
  try {
    for (std::size_t i = 0; i < sequences_.size(); ++i) {
      sequences_[i]->reserve(views_[i].positions.size());
    }
  } catch (const std::bad_alloc&) {
    const Index shortfall = bytes - (cache_->pool.bytes_in_use() - before);
    for (const auto& sequence : sequences_) sequence->roll_back();
    throw CapacityError(message("step: needs ", bytes, " bytes, but memory ran out ", shortfall,
                                " short. Free a sequence or bring fewer tokens."),
                        shortfall);
  }
}

StepState::~StepState() { roll_back(); }

std::vector<Index> StepState::positions() const {
  std::vector<Index> positions;
  positions.reserve(static_cast<std::size_t>(tokens_));
  for (const SequenceView& view : views_) {
    for (Index p = view.positions.begin; p < view.positions.end; ++p) positions.push_back(p);
  }
  return positions;
}

void StepState::attend_layer(Index index, Attend attend) {
  const Turn turn(*this, "attention");
  const CacheLayer& layer = cache_->layer(index);
  if (layer.spec.shares && !stored_[layer.list]) {
    refuse<StateError>("attention: layer ", index, " reads the keys of layer ", *layer.spec.shares,
                       ", which has not been attended in this step. Attend that layer first.");
  }
  if (!layer.spec.shares && stored_[layer.list]) {
    refuse<StateError>("attention: layer ", index, " has been attended in this step already. ",
                       "A layer that stores is attended once per step.");
  }
  // No lock: nothing changes the page lists of a sequence that is in an open step.
  for (std::size_t i = 0; i < sequences_.size(); ++i) {
    views_[i].pages = sequences_[i]->lists()[layer.list].view();
  }
  attend(layer, views_);
  stored_[layer.list] = true;
}

void StepState::commit() {
  Turn turn(*this, "commit");
  for (std::size_t list = 0; list < stored_.size(); ++list) {
    if (!stored_[list]) {
      refuse<StateError>("commit: layer ", cache_->owners[list], " has not been attended. ",
                         "Attend every layer that stores, or abort the step.");
    }
  }
  {
    const std::scoped_lock lock(cache_->mutex);
    for (std::size_t i = 0; i < sequences_.size(); ++i) {
      sequences_[i]->commit(views_[i].positions.size());
    }
  }
  sequences_.clear();
  turn.end_step();
}

void StepState::abort() {
  Turn turn(*this, "abort");
  roll_back();
  turn.end_step();
}

void StepState::roll_back() noexcept {
  {
    const std::scoped_lock lock(cache_->mutex);
    for (const auto& sequence : sequences_) sequence->roll_back();
  }
  sequences_.clear();  // Outside the lock, which a sequence takes when its last owner lets go.
}

}  // namespace sinkwell::detail
