#pragma once

#include <span>
#include <vector>

#include "core/batch.h"
#include "sinkwell/threads.h"

// RoPE from a caller's tables. Each gives a row-major float32 copy of [tokens, heads, dim].
namespace sinkwell::cpu {

std::vector<float> widened(const ConstTensor& tensor);

/// The rows of no sequence are 0.
std::vector<float> rotated_queries(const ConstTensor& query, std::span<const Extent> extents,
                                   const SequenceArrays& arrays, const Threads& threads);
std::vector<float> rotated_keys(const ConstTensor& key, std::span<const Extent> extents,
                                const SequenceArrays& arrays, const Threads& threads);

}  // namespace sinkwell::cpu
