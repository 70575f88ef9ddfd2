#pragma once

#include <cstdint>
#include <span>

#include "core/range.h"
#include "sinkwell/borrowed.h"

namespace sinkwell::bench {

/// Runs the back end so many times on a decode that is already a `Batch`, with no check and no
/// conversion. `table` has as many page ids for each sequence, and all of them must be valid.
void run_ready_batch(const ConstTensor& query, const borrowed::ConstPages& keys,
                     const borrowed::ConstPages& values, std::span<const std::int32_t> lengths,
                     std::span<const std::int32_t> table, const Tensor& out, Index calls);

}  // namespace sinkwell::bench
