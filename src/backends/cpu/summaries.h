#pragma once

#include <cstddef>

#include "backends/cpu/page_format.h"
#include "core/batch.h"

// A block's summary is made from its stored bits alone, so it does not matter how they came there.
namespace sinkwell::cpu {

/// Writes into a page the summaries of the blocks that end among `positions`.
void summarise_page(const CheckedLayer& layer, const PageFormat& format, std::byte* page,
                    Range kv_heads, Range positions);

/// Puts among `summaries` that of a block with nodes of a tree, as the path to `token` has it.
void summarise_path(const CheckedLayer& layer, const PageFormat& format,
                    const SequenceView& sequence, Index token, Index kv_head, Index first_key,
                    std::byte* summaries);

}  // namespace sinkwell::cpu
