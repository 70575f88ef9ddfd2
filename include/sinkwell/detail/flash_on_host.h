#pragma once

#include <functional>

#include "sinkwell/cuda.h"

// For sinkwell's own Python binding. This is no part of the interface, and may change.
namespace sinkwell::detail {

/// `cuda::attention`, with every pointer to the host's memory. A bad number is refused at once.
/// `poll` is as in `borrowed::AttentionArgs`.
void flash_attention_on_host(const cuda::AttentionArgs& args, const std::function<void()>& poll);

}  // namespace sinkwell::detail
