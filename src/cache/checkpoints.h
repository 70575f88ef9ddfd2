#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "cache/history.h"
#include "cache/token_tree.h"

// The pages that a prefix index keeps, and the order in which they give way. All of it, destructors
// included, runs under the cache's mutex.
namespace sinkwell::detail {

class Checkpoints;

/// A sequence as it was at some length. It belongs to a node of the tree, or else to the sequences
/// that have passed it and whose tokens are not known yet.
struct Checkpoint {
  Checkpoint() = default;
  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;
  Checkpoint(Checkpoint&&) = delete;
  Checkpoint& operator=(Checkpoint&&) = delete;
  ~Checkpoint();

  /// False once it has given way. It then holds no pages.
  [[nodiscard]] bool is_kept() const { return keeper != nullptr; }

  History history;
  std::vector<std::byte> state;
  TokenTree::Node* node = nullptr;
  Checkpoints* keeper = nullptr;
  std::list<Checkpoint*>::iterator place;
};

class Checkpoints {
 public:
  Checkpoints(const PagePool& pool, std::optional<Index> max_bytes);
  Checkpoints(const Checkpoints&) = delete;
  Checkpoints& operator=(const Checkpoints&) = delete;
  Checkpoints(Checkpoints&&) = delete;
  Checkpoints& operator=(Checkpoints&&) = delete;
  ~Checkpoints() { clear(); }

  [[nodiscard]] Index count() const { return static_cast<Index>(by_age_.size()); }
  [[nodiscard]] Index evictions() const { return evictions_; }
  [[nodiscard]] Index bytes() const { return pool_->bytes_kept() + state_bytes_; }

  /// The most recently used one. Null if it alone is beyond `max_bytes`. Followed by `trim`.
  [[nodiscard]] std::shared_ptr<Checkpoint> keep(History history,
                                                 std::vector<std::byte> state = {});
  void touch(Checkpoint& checkpoint) noexcept;
  /// Evicts until the checkpoints are within `max_bytes`.
  void trim() noexcept;
  /// Evicts one, to make room in the pool. There must be one.
  void give_way() noexcept;
  void clear() noexcept;

 private:
  friend Checkpoint;
  void unlink(Checkpoint& checkpoint) noexcept;
  void drop_oldest() noexcept;

  const PagePool* pool_;
  Index max_bytes_;
  /// The least recently used comes first.
  std::list<Checkpoint*> by_age_;
  Index state_bytes_ = 0;
  Index evictions_ = 0;
};

}  // namespace sinkwell::detail
