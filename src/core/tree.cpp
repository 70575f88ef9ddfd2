#include "sinkwell/tree.h"

#include <iterator>
#include <utility>

#include "core/refusal.h"

namespace sinkwell {

Tree::Tree(std::vector<std::int64_t> parents) : parents_(std::move(parents)) {
  if (size() > kMaxTreeNodes) {
    refuse("Tree: there are ", size(), " nodes, but at most ", kMaxTreeNodes, " fit. Prune it.");
  }
  depths_.reserve(parents_.size());
  for (const Index parent : parents_) {
    if (parent < -1 || parent >= std::ssize(depths_)) {
      refuse("Tree: the parent of node ", depths_.size(), " is ", parent,
             ", but must be an earlier node, or -1 for a root. List parents before children.");
    }
    depths_.push_back(parent < 0 ? 0 : depths_[parent] + 1);
  }
}

}  // namespace sinkwell
