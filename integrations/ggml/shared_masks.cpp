#include "shared_masks.h"

#include <utility>

#include "views.h"

namespace sinkwell::ggml {
namespace {

MaskPlans make_plans(const Node& mask, std::int64_t queries) {
  MaskPlans plans;
  plans.reserve(mask.shape[3]);
  for (std::int64_t slice = 0; slice < mask.shape[3]; ++slice) {
    ConstTensor view = view_of<const void, 3>(mask, {1, 2, 0}, slice);
    view.shape[0] = queries;  // A mask may have rows of padding.
    plans.emplace_back(view);
  }
  return plans;
}

}  // namespace

void SharedMasks::schedule(const Node& node) {
  if (std::exchange(running_, false)) {
    turns_.clear();
    by_mask_.clear();
  }
  turns_[&node] = next_turn_++;
}

const MaskPlans& SharedMasks::plans(const Node& node, const Node& mask) {
  running_ = true;
  const std::int64_t queries = node.sources[kQuery]->shape[1];
  const auto turn = turns_.find(&node);
  // Outside the scheduler's own memory, a mask could be filled between two graphs that share it.
  if (turn == turns_.end() || queries != mask.shape[1] || mask.buffer == nullptr ||
      host_.usage(mask.buffer) != kComputeUsage) {
    return unshared_ = make_plans(mask, queries);
  }
  Shared& shared = by_mask_[&mask];
  if (shared.plans.empty() || turn->second <= shared.last_turn) {
    shared.plans.clear();
    shared.plans = make_plans(mask, queries);
  }
  shared.last_turn = turn->second;
  return shared.plans;
}

}  // namespace sinkwell::ggml
