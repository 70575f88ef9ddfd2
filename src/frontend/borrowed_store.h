#pragma once

#include <string_view>
#include <vector>

#include "core/range.h"
#include "frontend/tensor_checks.h"
#include "sinkwell/borrowed.h"

namespace sinkwell::borrowed {

/// That the two describe the same tokens and heads. `call` starts the message.
void check_pages(std::string_view call, const ConstPages& keys, const ConstPages& values,
                 Elements elements);

void check_scales(std::string_view name, const Scales& scales, Index kv_heads, double least);

/// A store that has passed its checks, and so cannot fail.
class CheckedStore {
 public:
  /// Throws ArgumentError and DeviceError.
  CheckedStore(const StoreArgs& args, const Threads& threads);

  void execute() const;

 private:
  struct Task {
    const NewTokens* source;
    Range tokens;
  };

  /// Leaves padding out, so that no slot has two writers.
  void make_tasks(Index padding_slot);

  const StoreArgs& args_;
  std::vector<Task> tasks_;
  const Threads& threads_;
  int workers_ = 1;
};

}  // namespace sinkwell::borrowed
