#include "cache/token_tree.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace sinkwell::detail {
namespace {

using Node = TokenTree::Node;

/// Splitting an edge copies it, which must not cost a short text the tokens of a long one.
constexpr Index kLongestEdge = 256;

std::pair<Index, Index> rank_of(const Node& node) {
  return {node.furthest.oldest, node.edge.front()};
}

std::unique_ptr<Node> make_child(Node& parent, std::span<const Index> edge) {
  auto child = std::make_unique<Node>();
  child->parent = &parent;
  child->edge.assign(edge.begin(), edge.end());
  child->depth = parent.depth + std::ssize(edge);
  return child;
}

Node& add_child(Node& parent, std::span<const Index> edge) {
  std::unique_ptr<Node> child = make_child(parent, edge);
  decltype(Node::ranking) rank{{rank_of(*child), child.get()}};
  Node& added = *parent.children.emplace(edge.front(), std::move(child)).first->second;
  parent.ranking.merge(rank);
  return added;
}

/// The node at `depth` in the edge that leads to `lower`, which is made unless it is `lower`.
Node& split(Node& lower, Index depth) {
  if (depth == lower.depth) return lower;
  Node& parent = *lower.parent;
  const auto cut = lower.edge.begin() + (depth - parent.depth);
  std::unique_ptr<Node> upper = make_child(parent, {lower.edge.begin(), cut});
  std::vector<Index> rest(cut, lower.edge.end());
  upper->furthest = lower.furthest;
  upper->ranking[{lower.furthest.oldest, *cut}] = &lower;
  std::unique_ptr<Node>& below = upper->children[*cut];
  // Nothing allocates from here on.
  lower.edge = std::move(rest);
  lower.parent = upper.get();
  parent.ranking.find(rank_of(*upper))->second = upper.get();
  std::unique_ptr<Node>& place = parent.children.find(upper->edge.front())->second;
  below = std::exchange(place, std::move(upper));
  return *place;
}

/// Removes the node and those above it while they lead to no checkpoint. Returns the first that
/// stays.
Node& prune(Node& node) noexcept {
  Node* leaf = &node;
  while (leaf->parent != nullptr && !leaf->checkpoint && leaf->children.empty()) {
    const auto rank = rank_of(*leaf);
    leaf = leaf->parent;
    leaf->ranking.erase(rank);
    leaf->children.erase(rank.second);
  }
  return *leaf;
}

/// Works out `furthest` again, for the node and as far up as it changes.
void refresh(Node& changed) noexcept {
  for (Node* node = &changed; node != nullptr; node = node->parent) {
    TokenTree::Reach furthest = node->own;
    if (!node->ranking.empty()) {
      const TokenTree::Reach& below = node->ranking.begin()->second->furthest;
      if (below.oldest < furthest.oldest) furthest = below;
    }
    if (furthest == node->furthest) return;
    if (node->parent != nullptr && furthest.oldest != node->furthest.oldest) {
      auto entry = node->parent->ranking.extract(rank_of(*node));
      entry.key().first = furthest.oldest;
      node->parent->ranking.insert(std::move(entry));
    }
    node->furthest = furthest;
  }
}

}  // namespace

TokenTree::Branch TokenTree::closest(Node& start, std::span<const Index> key) {
  Branch branch{&start, start.depth};
  while (branch.common == branch.node->depth && branch.common < std::ssize(key)) {
    const auto rest = key.subspan(static_cast<std::size_t>(branch.common));
    const auto child = branch.node->children.find(rest.front());
    if (child == branch.node->children.end()) break;
    branch.node = child->second.get();
    branch.common += std::ranges::mismatch(rest, branch.node->edge).in1 - rest.begin();
  }
  return branch;
}

Node& TokenTree::at(Node& near, std::span<const Index> key) {
  if (near.depth >= std::ssize(key)) return above(near, near.depth - std::ssize(key));
  const auto [found, common] = closest(near, key);
  Node* node = &split(*found, common);
  try {
    while (node->depth < std::ssize(key)) {
      const Index size = std::min(kLongestEdge, std::ssize(key) - node->depth);
      node = &add_child(*node, key.subspan(node->depth, size));
    }
  } catch (...) {
    prune(*node);
    throw;
  }
  return *node;
}

Node& TokenTree::above(Node& node, Index tokens) {
  const Index depth = node.depth - tokens;
  Node* lower = &node;
  while (lower->parent->depth >= depth) lower = lower->parent;
  return split(*lower, depth);
}

void TokenTree::set(Node& node, std::shared_ptr<Checkpoint> checkpoint, Index oldest) noexcept {
  node.own = {checkpoint.get(), oldest};
  node.checkpoint = std::move(checkpoint);
  refresh(node);
}

void TokenTree::erase(Node& node) noexcept {
  node.own = {};
  node.checkpoint.reset();
  refresh(prune(node));
}

void TokenTree::clear() noexcept {
  for (Node* node = &root_; !root_.children.empty();) {
    while (!node->children.empty()) node = node->children.begin()->second.get();
    node = node->parent;
    node->children.erase(node->children.begin());
  }
  root_ = {};
}

}  // namespace sinkwell::detail
