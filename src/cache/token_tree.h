#pragma once

#include <limits>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/range.h"

namespace sinkwell::detail {

struct Checkpoint;

/// A radix tree from whole keys to checkpoints. It compares the tokens themselves, and no hashes.
/// Each node knows which checkpoint at or below it goes furthest back, so nothing searches a
/// branch.
class TokenTree {
 public:
  /// A checkpoint and its oldest query.
  struct Reach {
    bool operator==(const Reach&) const = default;

    Checkpoint* checkpoint = nullptr;
    Index oldest = std::numeric_limits<Index>::max();
  };

  struct Node {
    Node* parent = nullptr;
    /// The tokens between the parent and this node, and how many there are from the root.
    std::vector<Index> edge;
    Index depth = 0;
    /// By their first token, and by the oldest query of their `furthest` and then that token.
    std::map<Index, std::unique_ptr<Node>> children;
    std::map<std::pair<Index, Index>, const Node*> ranking;
    std::shared_ptr<Checkpoint> checkpoint;
    Reach own;
    Reach furthest;
  };

  /// The keys at and below `node` start with the same `common` tokens as some other key.
  struct Branch {
    Node* node;
    Index common;
  };

  [[nodiscard]] Node& root() { return root_; }
  /// The keys that have the most in common with this one, which leads through `start`.
  [[nodiscard]] static Branch closest(Node& start, std::span<const Index> key);
  /// The node of this key, which is made if need be. The key leads through `near`, or towards it.
  /// Followed by `set`.
  [[nodiscard]] static Node& at(Node& near, std::span<const Index> key);
  /// The node so many tokens above this one, which is made if need be.
  [[nodiscard]] static Node& above(Node& node, Index tokens);
  /// Gives the node a checkpoint, or its checkpoint another oldest query.
  static void set(Node& node, std::shared_ptr<Checkpoint> checkpoint, Index oldest) noexcept;
  /// Removes the node's checkpoint, and the nodes that then lead to none.
  static void erase(Node& node) noexcept;
  /// Leaf by leaf, where the destructor would recurse.
  void clear() noexcept;

 private:
  Node root_;
};

}  // namespace sinkwell::detail
