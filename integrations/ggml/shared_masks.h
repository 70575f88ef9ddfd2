#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "host.h"
#include "sinkwell/borrowed.h"

namespace sinkwell::ggml {

/// A mask's plan for each slice of its last axis.
using MaskPlans = std::vector<borrowed::MaskPlan>;

/// Lets the layers of one evaluation of a graph share the plans of their mask.
///
/// A back end is handed each layer by itself, and is never told that a mask has been filled anew.
/// But the scheduler first shows it all its nodes in order, and runs them in that order. So a node
/// that comes no later than the last one to use a plan starts another evaluation.
class SharedMasks {
 public:
  explicit SharedMasks(const Host& host) : host_(host) {}

  /// Takes note of the scheduler's next node.
  void schedule(const Node& node);
  /// Good until the next call.
  const MaskPlans& plans(const Node& node, const Node& mask);

 private:
  struct Shared {
    MaskPlans plans;
    std::int64_t last_turn = 0;
  };

  const Host& host_;
  std::unordered_map<const Node*, std::int64_t> turns_;
  std::int64_t next_turn_ = 0;
  bool running_ = false;
  std::unordered_map<const Node*, Shared> by_mask_;
  MaskPlans unshared_;
};

}  // namespace sinkwell::ggml
