#include "cache/step_part.h"

#include <iterator>
#include <numeric>
#include <variant>

#include "cache/admission.h"
#include "cache/handles.h"
#include "core/refusal.h"

namespace sinkwell::detail {

StepPart::StepPart(const StepEntry& entry)
    : sequence_(state_of(entry.sequence)),
      spans_(entry.spans),
      tokens_(count_of(entry)),
      kept_(tokens_) {
  const auto* tree = std::get_if<Tree>(&entry.tokens);
  if (tree == nullptr || tokens_ == 0) return;
  tree_ = *tree;
  kept_ = -1;
}

void StepPart::accept(Index tokens) {
  check_bounds("accept: the count", tokens, 0, tokens_);
  if (!tree_) {
    kept_ = tokens;
    return;
  }
  std::vector<Index> path(tokens);
  std::iota(path.begin(), path.end(), 0);
  accept(path);
}

void StepPart::accept(std::span<const Index> path) {
  Index last = -1;
  for (const Index node : path) {
    if (node < 0 || node >= tokens_) {
      refuse("accept: the path has node ", node, ", but the sequence brings ", tokens_,
             " tokens, numbered from 0.");
    }
    const Index parent = tree_ ? tree_->parents()[node] : node - 1;
    if (parent != last) {
      refuse("accept: node ", node, last < 0 ? " starts the path" : message(" follows node ", last),
             ", but ", parent < 0 ? "it is a root" : message("its parent is node ", parent),
             ". Give a root, and then a child of each node in turn.");
    }
    last = node;
  }
  if (tree_) path_ = std::vector(path.begin(), path.end());
  kept_ = std::ssize(path);
}

}  // namespace sinkwell::detail
