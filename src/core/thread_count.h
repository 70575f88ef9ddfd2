#pragma once

#include "sinkwell/threads.h"

namespace sinkwell {

/// What `set_threads` chose, or else the default as it stands now for the calling thread.
int thread_count();

/// The same for a call, which may name its own. Throws ArgumentError.
int thread_count(const Threads& threads);

}  // namespace sinkwell
