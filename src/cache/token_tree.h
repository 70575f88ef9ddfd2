#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "core/range.h"

namespace sinkwell::detail {

struct Checkpoint;

/// A radix tree from whole keys to checkpoints. It compares the tokens themselves, and no hashes.
class TokenTree {
 public:
  struct Node {
    Node* parent = nullptr;
    /// The tokens between the parent and this node, and how many there are from the root.
    std::vector<Index> edge;
    Index depth = 0;
    std::map<Index, std::unique_ptr<Node>> children;
    std::shared_ptr<Checkpoint> checkpoint;
  };

  /// The keys at and below `node` start with the same `common` tokens as some other key.
  struct Branch {
    Node* node;
    Index common;
  };

  /// The keys that have the most in common with this one.
  [[nodiscard]] Branch closest(std::span<const Index> key);
  /// Null if this very key has no checkpoint.
  [[nodiscard]] const Checkpoint* find(std::span<const Index> key);
  /// The node of this key, which is made if need be.
  [[nodiscard]] Node& at(std::span<const Index> key);
  /// Removes the node's checkpoint, and the nodes that then lead to none.
  static void erase(Node& node) noexcept;

 private:
  Node root_;
};

}  // namespace sinkwell::detail
