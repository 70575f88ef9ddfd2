#include "cache/sequence_state.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "core/refusal.h"

namespace sinkwell::detail {

SequenceState::SequenceState(std::shared_ptr<CacheState> cache) : cache_(std::move(cache)) {
  lists_.reserve(cache_->owners.size());
  for (const Index owner : cache_->owners) lists_.emplace_back(cache_->pool, cache_->layer(owner));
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

Index SequenceState::reserve_floor() const {
  return std::max<Index>(0, longest_ - cache_->options.rewind);
}

Index SequenceState::oldest_key(const Rule& rule) const {
  return rule.recent_keys(std::max<Index>(0, reserve_floor() - 1)).begin;
}

Index SequenceState::rewindable() const {
  const bool holds_everything = std::ranges::all_of(lists_, [this](const PageList& list) {
    return oldest_key(list.rule()) == list.rule().sink_tokens();
  });
  return holds_everything ? length_ : length_ - reserve_floor();
}

void SequenceState::rewind(Index tokens) {
  if (tokens < 0 || tokens > length_) {
    refuse("rewind: cannot go back ", tokens, " tokens in a sequence of ", length_, ".");
  }
  if (tokens > rewindable()) {
    refuse("rewind: cannot go back ", tokens, " tokens, only ", rewindable(),
           ", because older keys have left the window. Make the cache with rewind=",
           longest_ - length_ + tokens, " or more; it has rewind=", cache_->options.rewind, ".");
  }
  length_ -= tokens;
  roll_back();
}

void SequenceState::inherit(const SequenceState& parent) {
  lists_ = std::vector<PageList>(parent.lists_);
  length_ = parent.length_;
  longest_ = parent.longest_;
}

void SequenceState::free() noexcept {
  lists_.clear();
  status_ = Status::freed;
}

void SequenceState::reserve(Index tokens) {
  status_ = Status::in_step;
  for (PageList& list : lists_) list.reserve({length_, length_ + tokens});
}

void SequenceState::commit(Index tokens, std::span<const Index> path) noexcept {
  if (tokens == 0) {
    roll_back();
    return;
  }
  for (PageList& list : lists_) list.close_up(length_, path);
  length_ += tokens;
  longest_ = std::max(longest_, length_);
  for (PageList& list : lists_) list.commit(length_, oldest_key(list.rule()));
  status_ = Status::idle;
}

void SequenceState::roll_back() noexcept {
  for (PageList& list : lists_) list.roll_back(length_);
  status_ = Status::idle;
}

}  // namespace sinkwell::detail
