#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cache/sequence_state.h"

namespace sinkwell::detail {

/// What one sequence brings to an open step, and which of it is to be kept.
class StepPart {
 public:
  explicit StepPart(const StepEntry& entry);

  [[nodiscard]] SequenceState& sequence() const { return *sequence_; }
  [[nodiscard]] Index tokens() const { return tokens_; }
  /// Null for a chain.
  [[nodiscard]] const Tree* tree() const { return tree_ ? &*tree_ : nullptr; }
  [[nodiscard]] std::span<const TokenSpan> spans() const { return spans_; }
  /// False for a tree that has not been told what to keep.
  [[nodiscard]] bool is_decided() const { return kept_ >= 0; }

  /// Both throw ArgumentError with nothing changed.
  void accept(Index tokens);
  void accept(std::span<const Index> path);

  /// The caller holds the cache's mutex.
  void commit() const noexcept { sequence_->commit(kept_, path_); }
  /// So that an ended step keeps no pages alive.
  void let_go() noexcept { sequence_.reset(); }

 private:
  std::shared_ptr<SequenceState> sequence_;
  std::optional<Tree> tree_;
  std::vector<TokenSpan> spans_;
  Index tokens_;
  Index kept_;
  /// The nodes that a tree keeps. Empty for a chain.
  std::vector<Index> path_;
};

}  // namespace sinkwell::detail
