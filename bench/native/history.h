#pragma once

#include <cstdint>

#include "sinkwell/cache.h"

namespace sinkwell::bench {

/// Lengthens `sequence` by `tokens` without attending, which for a long history would take minutes.
/// In every layer, position p gets what `source` stores for p modulo its length. Only what later
/// queries can see is copied.
///
/// `source` has one layer of the same shape and storage, and holds all its tokens, in whole pages.
/// Neither has sink tokens.
void copy_history(const Sequence& source, Sequence& sequence, std::int64_t tokens);

}  // namespace sinkwell::bench
