#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cache/checkpoints.h"
#include "cache/token_tree.h"
#include "sinkwell/prefix.h"

namespace sinkwell::detail {

/// What a sequence carries for the prefix index. Forks inherit it.
struct Trail {
  /// Forgets the checkpoints that a sequence of `length` has not passed, and those that gave way.
  void cut(Index length) noexcept;

  /// The lengths at which the caller wants a checkpoint, in order.
  std::vector<Index> marks;
  /// Checkpoints that it has passed, and that wait for their tokens.
  std::vector<std::shared_ptr<Checkpoint>> waiting;
  /// That of the lookup which it came from.
  std::optional<std::string> name_space;
};

/// The state of a `PrefixIndex`, which describes the calls. The caller holds the cache's mutex.
class Prefixes {
 public:
  Prefixes(const PagePool& pool, Index rewind, const PrefixOptions& options);

  /// Empty on a miss.
  [[nodiscard]] std::optional<History> lookup(std::span<const Index> tokens,
                                              std::string_view name_space,
                                              std::vector<std::byte>* state);
  bool mark(const History& history, Trail& trail, Index length);
  bool insert(const History& history, Trail& trail, std::span<const Index> tokens,
              std::string_view name_space, std::optional<std::span<const std::byte>> state);
  [[nodiscard]] PrefixStats stats() const;
  [[nodiscard]] Checkpoints& checkpoints() { return checkpoints_; }

  /// Keeps the checkpoints that are due in a commit from `before` tokens on, while no page has been
  /// recycled yet. A commit cannot fail, so without memory they are left out.
  void capture(const History& history, Trail& trail, Index before) noexcept;

 private:
  struct Match {
    Checkpoint* checkpoint = nullptr;
    Index length = 0;
  };

  [[nodiscard]] Match best_match(std::span<const Index> key, Index start);
  [[nodiscard]] Index usable(const Checkpoint& checkpoint, Index common) const;
  bool hold(const History& history, Trail& trail, Index length);
  bool publish(const History& history, std::span<const Index> key, Index length,
               std::span<const std::byte> state);

  const PagePool* pool_;
  Index rewind_;
  PrefixOptions options_;
  PrefixStats counts_;
  TokenTree tree_;
  /// After the tree, so that it goes first and empties the tree leaf by leaf.
  Checkpoints checkpoints_;
};

}  // namespace sinkwell::detail
