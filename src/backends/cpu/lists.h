#pragma once

#include "backends/cpu/kernel.h"

namespace sinkwell::cpu {

/// Of a problem's `ListTable`. It is 0 for one without lists, and saturates.
Index list_bytes(const Problem& problem);

/// Fills in the list of one of a sequence's tokens, after the step's keys have been stored. It has
/// the caller's ids in order, or the blocks that recall chooses.
void make_list(const Problem& problem, const SequenceView& sequence, Index token, Index kv_head,
               const Scratch& scratch);

}  // namespace sinkwell::cpu
