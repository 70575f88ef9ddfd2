#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "cache/checkpoints.h"
#include "cache/token_tree.h"
#include "cache/trail.h"
#include "sinkwell/prefix.h"

namespace sinkwell::detail {

/// A checkpoint, and how many first tokens it has in common with some text.
struct Relative {
  Checkpoint* checkpoint = nullptr;
  Index common = 0;
};

/// A checkpoint that stays, and its pages held as a sequence holds them.
struct Pinned {
  std::shared_ptr<Checkpoint> checkpoint;
  History history;
};

/// Throws, in the name of `call`, unless these could be the tokens of a sequence with this trail.
void check_origin(const Trail& trail, std::span<const Index> tokens, std::string_view name_space,
                  std::string_view call);

/// The state of a `PrefixIndex`, which describes the calls. The caller holds the cache's mutex.
class Prefixes {
 public:
  Prefixes(PagePool& pool, Index rewind, const PrefixOptions& options);

  /// Empty on a miss. `trail` is that of the new sequence.
  [[nodiscard]] std::optional<History> lookup(Trail& trail, std::span<const Index> tokens,
                                              std::string_view name_space,
                                              std::vector<std::byte>* state);
  [[nodiscard]] PrefixMatch match(std::span<const Index> tokens, std::string_view name_space);
  [[nodiscard]] Pinned pin(std::span<const Index> tokens, std::string_view name_space);
  bool mark(const History& history, Trail& trail, Index length);
  bool insert(const History& history, Trail& trail, std::span<const Index> tokens,
              std::string_view name_space, std::optional<std::span<const std::byte>> state);
  [[nodiscard]] PrefixStats stats() const;
  [[nodiscard]] Checkpoints& checkpoints() { return checkpoints_; }

  /// The checkpoints whose tokens are a prefix of these, the shortest first.
  [[nodiscard]] std::vector<std::shared_ptr<Checkpoint>> along(std::span<const Index> tokens,
                                                               std::string_view name_space);
  /// Those that may have pages of this text, the closest first.
  [[nodiscard]] std::vector<Relative> relatives(std::span<const Index> tokens,
                                                std::string_view name_space);
  /// Lets lookups find a whole checkpoint of these tokens.
  void publish(std::shared_ptr<Checkpoint> checkpoint, std::span<const Index> tokens,
               std::string_view name_space);

  /// Keeps the checkpoints that are due in a commit from `before` tokens on, while no page has been
  /// recycled yet. A commit cannot fail, so without memory they are left out.
  void capture(const History& history, Trail& trail, Index before) noexcept;

 private:
  using Node = TokenTree::Node;
  struct Match {
    Checkpoint* checkpoint = nullptr;
    Index length = 0;
  };

  [[nodiscard]] TokenTree::Branch closest(std::span<const Index> tokens,
                                          std::string_view name_space);
  [[nodiscard]] Match best_match(TokenTree::Branch branch, Index start) const;
  [[nodiscard]] Index usable(const Checkpoint& checkpoint, Index common) const;
  void touch_path(TokenTree::Branch branch, Match used, Index time);
  bool hold(const History& history, Trail& trail, Index length);
  [[nodiscard]] Node& publish_passed(const Trail& trail, std::span<const Index> key, Index length);
  [[nodiscard]] std::shared_ptr<Checkpoint> keep_end(const History& history, const Trail& trail,
                                                     const Checkpoint* old, Index length,
                                                     std::span<const std::byte> state);

  PagePool* pool_;
  Index rewind_;
  PrefixOptions options_;
  PrefixStats counts_;
  Checkpoints checkpoints_;
};

}  // namespace sinkwell::detail
