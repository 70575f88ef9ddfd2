#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "cache/sequence_state.h"

namespace sinkwell::detail {

/// What a sequence's next query may see in one layer. It shares those pages, as a fork does, so the
/// sequence may go on while they are decoded.
class Reading {
 public:
  /// Throws StateError unless the sequence is idle, and ArgumentError for no attention layer.
  Reading(const SequenceState& sequence, Index layer);
  Reading(const Reading&) = delete;
  Reading& operator=(const Reading&) = delete;
  Reading(Reading&&) = delete;
  Reading& operator=(Reading&&) = delete;
  ~Reading();

  [[nodiscard]] Index tokens() const { return sinks_.size() + recent_.size(); }
  /// Fills the arrays of a `StoredTokens`.
  void copy(Index* positions, float* keys, float* values) const;

 private:
  /// `positions` lie in one page.
  void decode(Range positions, std::vector<std::byte>& memory, float* keys, float* values) const;

  std::shared_ptr<CacheState> cache_;
  const CacheLayer& layer_;
  Range sinks_;
  Range recent_;
  std::unique_ptr<PageList> pages_;
};

}  // namespace sinkwell::detail
