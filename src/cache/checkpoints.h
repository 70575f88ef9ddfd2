#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cache/history.h"
#include "cache/token_tree.h"

// The pages that a prefix index keeps, and how they give way. All of it, destructors included, runs
// under the cache's mutex.
namespace sinkwell::detail {

class Checkpoints;

/// A sequence as it was at some length, which is not 0. It belongs to a node of the tree, and to
/// the sequences that have passed it and whose tokens are not known yet.
struct Checkpoint {
  Checkpoint() = default;
  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;
  Checkpoint(Checkpoint&&) = delete;
  Checkpoint& operator=(Checkpoint&&) = delete;
  ~Checkpoint();

  /// False once all of it has given way. It then holds no pages.
  [[nodiscard]] bool is_kept() const { return keeper != nullptr; }

  /// Its oldest query is 0 while it has lost no key.
  KeptHistory history;
  std::vector<std::byte> state;
  /// Its place in the pool's queue, if it has a state or else would have none.
  Page stub;
  TokenTree::Node* node = nullptr;
  bool has_given_way = false;
  Index pins = 0;
  Checkpoints* keeper = nullptr;
  std::list<Checkpoint*>::iterator place;
};

/// Eviction picks a page, never a checkpoint. Each checkpoint on that page then loses the lengths
/// that need it, and keeps the others.
class Checkpoints {
 public:
  /// With `is_stateful`, a checkpoint in the tree is of use at its own length only.
  Checkpoints(PagePool& pool, Index rewind, std::optional<Index> max_bytes, bool is_stateful);
  Checkpoints(const Checkpoints&) = delete;
  Checkpoints& operator=(const Checkpoints&) = delete;
  Checkpoints(Checkpoints&&) = delete;
  Checkpoints& operator=(Checkpoints&&) = delete;
  ~Checkpoints() { clear(); }

  [[nodiscard]] Index count() const { return static_cast<Index>(all_.size()); }
  [[nodiscard]] Index evictions() const { return evictions_; }
  [[nodiscard]] Index bytes() const { return pool_->bytes_kept() + state_bytes_; }
  [[nodiscard]] Index max_bytes() const { return max_bytes_; }
  [[nodiscard]] TokenTree::Node& root() { return tree_.root(); }

  /// Of the first `length` tokens of `source`. Null if it alone is beyond `max_bytes`. Followed by
  /// `touch` and `trim`.
  template <class List>
  [[nodiscard]] std::shared_ptr<Checkpoint> keep(const BasicHistory<List>& source, Index length,
                                                 std::span<const std::byte> state = {}) {
    const Index pages = source.bytes_of(length, source.oldest_of(length, rewind_));
    if (pages > max_bytes_ - std::ssize(state)) return nullptr;
    auto checkpoint = std::make_shared<Checkpoint>();
    checkpoint->history = source.template prefix<KeptList>(length, rewind_, checkpoint.get());
    checkpoint->state.assign(state.begin(), state.end());
    enlist(*checkpoint);
    return checkpoint;
  }
  /// Puts a checkpoint that has no node into this one, unless a better or a pinned one is there.
  void publish(TokenTree::Node& node, std::shared_ptr<Checkpoint> checkpoint) const noexcept;
  /// Notes that its first `length` tokens were used at `time`.
  void touch(Checkpoint& checkpoint, Index length, Index time) noexcept;

  /// Returns a checkpoint in `node` of the first `length` tokens of `source`, which neither
  /// `trim` nor `drop_unpinned` touches until `unpin`.
  [[nodiscard]] std::shared_ptr<Checkpoint> pin(TokenTree::Node& node, const Checkpoint& source,
                                                Index length);
  void unpin(Checkpoint& checkpoint) noexcept;

  /// Evicts until the checkpoints are within `max_bytes`, and `spared`, if given, last of all.
  void trim(const std::shared_ptr<Checkpoint>& spared) noexcept;
  /// Evicts one page that no sequence holds. False if there is none.
  bool give_way() noexcept;
  /// Has all checkpoints do without the tokens of a page from position `from` on.
  void take_back(Page& page, Index from) noexcept;
  void drop_unpinned() noexcept;

 private:
  friend Checkpoint;
  void clear() noexcept;
  void enlist(Checkpoint& checkpoint);
  void unlink(Checkpoint& checkpoint) noexcept;
  void drop(Checkpoint& checkpoint) noexcept;
  void spare(Checkpoint& checkpoint, Index change) noexcept;
  void evict_unspared() noexcept;
  void cut(Checkpoint& checkpoint, const Page& page, Index from) noexcept;
  void branch_off(const Checkpoint& checkpoint, Index length) noexcept;
  void shorten(Checkpoint& checkpoint, Index length) noexcept;

  PagePool* pool_;
  Index rewind_;
  Index max_bytes_;
  bool is_stateful_;
  TokenTree tree_;
  std::list<Checkpoint*> all_;
  Index state_bytes_ = 0;
  Index evictions_ = 0;
};

}  // namespace sinkwell::detail
