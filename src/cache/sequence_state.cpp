#include "cache/sequence_state.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "core/refusal.h"

namespace sinkwell::detail {

SequenceState::SequenceState(std::shared_ptr<CacheState> cache) : cache_(std::move(cache)) {
  history_.lists.reserve(cache_->owners.size());
  for (const Index owner : cache_->owners)
    history_.lists.emplace_back(cache_->pool, cache_->layer(owner));
}

SequenceState::~SequenceState() {
  const std::scoped_lock lock(cache_->mutex);
  free();
}

void SequenceState::require_live(std::string_view call) const {
  if (status_ == Status::freed) {
    refuse<StateError>(call, ": the sequence has been freed. Start another with new_sequence.");
  }
}

void SequenceState::require_idle(std::string_view call) const {
  require_live(call);
  if (status_ == Status::in_step) {
    refuse<StateError>(call, ": the sequence is in an open step. Commit or abort that step first.");
  }
}

void SequenceState::rewind(Index tokens) {
  if (tokens < 0 || tokens > length()) {
    refuse("rewind: cannot go back ", tokens, " tokens in a sequence of ", length(), ".");
  }
  if (tokens > rewindable()) {
    const Index enough = longest_ - length() + tokens;
    const Index reserve = cache_->options.rewind;
    refuse("rewind: cannot go back ", tokens, " tokens, only ", rewindable(),
           ", because older keys have left the window. ",
           enough > reserve ? message("Make the cache with rewind=", enough,
                                      " or more; it has rewind=", reserve, ".")
                            : "The file or checkpoint that the sequence came from had no more.");
  }
  trail_.cut(length() - tokens);
  history_.length -= tokens;
  history_.oldest_query = std::min(history_.oldest_query, length());
  roll_back();
}

void SequenceState::inherit(const SequenceState& parent) {
  history_ = parent.history_.prefix(parent.length(), cache_->options.rewind);
  trail_ = parent.trail_;
  longest_ = parent.longest_;
}

void SequenceState::adopt(History history) noexcept {
  history_ = std::move(history);
  longest_ = length();
}

void SequenceState::restore(Index length, Index oldest_query) {
  longest_ = history_.length = length;
  history_.oldest_query = oldest_query;
  for (PageList& list : history_.lists) list.restore(history_.keys(list.rule()));
}

void SequenceState::free() noexcept {
  history_.lists.clear();
  trail_ = {};
  status_ = Status::freed;
}

void SequenceState::reserve(std::size_t place, Index tokens, Index& spare) {
  status_ = Status::in_step;
  place_.store(place, std::memory_order_relaxed);
  for (PageList& list : history_.lists) list.reserve({length(), length() + tokens}, spare);
}

void SequenceState::commit(Index tokens, std::span<const Index> path) noexcept {
  if (tokens == 0) {
    roll_back();
    return;
  }
  for (PageList& list : history_.lists) {
    list.close_up(length(), path);
    list.rejoin();
  }
  history_.length += tokens;
  if (cache_->prefixes) cache_->prefixes->capture(history_, trail_, length() - tokens);
  history_.oldest_query = oldest_within(cache_->options.rewind, length(), history_.oldest_query);
  longest_ = std::max(longest_, length());
  for (PageList& list : history_.lists) list.commit(length(), history_.keys(list.rule()).begin);
  status_ = Status::idle;
}

void SequenceState::roll_back() noexcept {
  for (PageList& list : history_.lists) list.roll_back(length());
  status_ = Status::idle;
}

}  // namespace sinkwell::detail
