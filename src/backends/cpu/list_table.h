#pragma once

#include <span>

#include "backends/cpu/problem.h"

namespace sinkwell::cpu {

/// A call's sorted lists of blocks: one for each token and KV head, or for each token if all heads
/// select alike. Each is its count, and then room for the most ids. It owns no memory.
class ListTable {
 public:
  ListTable(const Problem& problem, Index* memory)
      : memory_(memory), heads_(heads(problem)), stride_(problem.most_ids() + 1) {}

  static Index heads(const Problem& problem) {
    return problem.selection != nullptr ? problem.selection->ids.shape[1]
                                        : problem.layer.spec.kv_heads;
  }

  /// `token` is a row of the call's tensors.
  [[nodiscard]] Index* room(Index token, Index kv_head) const {
    return memory_ + (token * heads_ + kv_head % heads_) * stride_;
  }

  [[nodiscard]] std::span<const Index> ids(Index token, Index kv_head) const {
    const Index* own = room(token, kv_head);
    return {own + 1, static_cast<std::size_t>(own[0])};
  }

 private:
  Index* memory_;
  Index heads_;
  Index stride_;
};

}  // namespace sinkwell::cpu
