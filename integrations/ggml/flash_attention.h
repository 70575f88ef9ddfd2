#pragma once

#include "shared_masks.h"
#include "sinkwell/threads.h"

// ggml's FLASH_ATTN_EXT as a call of borrowed::attention.
namespace sinkwell::ggml {

/// Whether `node` is one that sinkwell computes in full. A short context is no reason to decline:
/// a token's bits would then depend on how it arrived.
bool claims(const NodeFormat& format, const Node& node);

/// Throws sinkwell's errors.
void compute(const Node& node, SharedMasks& masks, const Threads& threads);

}  // namespace sinkwell::ggml
