#pragma once

#include "backends/cpu/generic/engine.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// What a block opens its reader on: a page, for as many KV heads as the reader takes at once, or a
/// span of pages. It then asks for panels of `keys` and `values`, each good until the next of its
/// page.
struct TileRequest {
  Range pages;
  Index first_kv_head;
  /// The keys are to be as this token of the step sees them.
  Index token;
  Range slots;
  /// About how many turns the block's own work will take at the lookahead.
  Index turns;
  /// Prefetching goes no further.
  Index last_page;
  /// Whether the block can multiply a caller's tokens where they lie.
  bool takes_in_place = false;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
