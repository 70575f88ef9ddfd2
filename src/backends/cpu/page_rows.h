#pragma once

#include <cstddef>

#include "backends/cpu/page_format.h"
#include "core/token_rows.h"

// Moves stored bits between a page in host memory and plain rows, without rounding any.
namespace sinkwell::cpu {

void page_to_rows(const Layer& layer, const std::byte* page, Range slots, const TokenRows& to);
/// One key of a head's part of a page, in the caller's channels.
void read_key(const CheckedLayer& layer, const PageFormat& format, const std::byte* head,
              Index slot, float* to);
/// The other slots become zero.
void rows_to_page(const Layer& layer, const TokenRows& from, std::byte* page, Range slots);

}  // namespace sinkwell::cpu
