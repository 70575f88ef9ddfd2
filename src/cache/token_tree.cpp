#include "cache/token_tree.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace sinkwell::detail {
namespace {

using Node = TokenTree::Node;

std::unique_ptr<Node> make_child(Node& parent, std::span<const Index> edge) {
  auto child = std::make_unique<Node>();
  child->parent = &parent;
  child->edge.assign(edge.begin(), edge.end());
  child->depth = parent.depth + std::ssize(edge);
  return child;
}

/// Puts a new node at `depth`, inside the edge that leads to `lower`.
Node& split(Node& lower, Index depth) {
  Node& parent = *lower.parent;
  const auto cut = lower.edge.begin() + (depth - parent.depth);
  std::unique_ptr<Node> upper = make_child(parent, {lower.edge.begin(), cut});
  std::vector<Index> rest(cut, lower.edge.end());
  std::unique_ptr<Node>& below = upper->children[*cut];
  // Nothing allocates from here on.
  lower.edge = std::move(rest);
  lower.parent = upper.get();
  std::unique_ptr<Node>& place = parent.children.find(upper->edge.front())->second;
  below = std::exchange(place, std::move(upper));
  return *place;
}

}  // namespace

TokenTree::Branch TokenTree::closest(std::span<const Index> key) {
  Branch branch{&root_, 0};
  while (branch.common == branch.node->depth && branch.common < std::ssize(key)) {
    const auto rest = key.subspan(static_cast<std::size_t>(branch.common));
    const auto child = branch.node->children.find(rest.front());
    if (child == branch.node->children.end()) break;
    branch.node = child->second.get();
    branch.common += std::ranges::mismatch(rest, branch.node->edge).in1 - rest.begin();
  }
  return branch;
}

const Checkpoint* TokenTree::find(std::span<const Index> key) {
  const auto [node, common] = closest(key);
  return common == std::ssize(key) && common == node->depth ? node->checkpoint.get() : nullptr;
}

Node& TokenTree::at(std::span<const Index> key) {
  const auto [found, common] = closest(key);
  Node& node = common < found->depth ? split(*found, common) : *found;
  const auto rest = key.subspan(static_cast<std::size_t>(common));
  if (rest.empty()) return node;
  return *node.children.emplace(rest.front(), make_child(node, rest)).first->second;
}

void TokenTree::erase(Node& node) noexcept {
  node.checkpoint.reset();
  for (Node* leaf = &node;
       leaf->parent != nullptr && !leaf->checkpoint && leaf->children.empty();) {
    const Index first = leaf->edge.front();
    leaf = leaf->parent;
    leaf->children.erase(first);
  }
}

}  // namespace sinkwell::detail
