#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "cache/cache_state.h"
#include "cache/history.h"
#include "cache/prefixes.h"

namespace sinkwell::detail {

/// A sequence's length and pages. Callers hold the cache's mutex, except to construct or destroy.
class SequenceState {
 public:
  explicit SequenceState(std::shared_ptr<CacheState> cache);
  SequenceState(const SequenceState&) = delete;
  SequenceState& operator=(const SequenceState&) = delete;
  SequenceState(SequenceState&&) = delete;
  SequenceState& operator=(SequenceState&&) = delete;
  ~SequenceState();

  [[nodiscard]] const std::shared_ptr<CacheState>& cache() const { return cache_; }
  [[nodiscard]] Index length() const { return history_.length; }
  [[nodiscard]] Index rewindable() const { return history_.rewindable(); }
  [[nodiscard]] const History& history() const { return history_; }
  [[nodiscard]] Trail& trail() { return trail_; }
  [[nodiscard]] const std::vector<PageList>& lists() const { return history_.lists; }

  /// Throws StateError, in the name of `call`, if the sequence is freed.
  void require_live(std::string_view call) const;
  /// The same, and also if it is in an open step.
  void require_idle(std::string_view call) const;

  void rewind(Index tokens);
  /// Makes this new, empty sequence a fork of `parent`.
  void inherit(const SequenceState& parent);
  /// Gives this new, empty sequence a history from the prefix index.
  void adopt(History history) noexcept;
  /// Gives this new, empty sequence a length, and pages that are yet to be filled.
  void restore(Index length, Index oldest_query);
  void free() noexcept;

  /// Enters a step as its part number `place`. Followed by `commit` or `roll_back`, also if it
  /// throws. For `spare`, see `PageList::reserve`.
  void reserve(std::size_t place, Index tokens, Index& spare);
  /// In the last step that it entered. This one needs no mutex.
  [[nodiscard]] std::size_t place() const { return place_.load(std::memory_order_relaxed); }
  /// Keeps `tokens` of the reserved ones: the first, or for a tree those of `path`.
  void commit(Index tokens, std::span<const Index> path) noexcept;
  void roll_back() noexcept;

 private:
  enum class Status : std::uint8_t { idle, in_step, freed };

  std::shared_ptr<CacheState> cache_;
  History history_;
  Trail trail_;
  Index longest_ = 0;
  Status status_ = Status::idle;
  std::atomic<std::size_t> place_ = 0;
};

}  // namespace sinkwell::detail
