#pragma once

#include "core/function_ref.h"

namespace sinkwell {

/// Runs `work(0)` here and `work(i)`, for i below `threads`, on threads of sinkwell's own that
/// sleep between calls. If those are busy or cannot be started, fewer take part.
/// None of them is still starting when this returns. `work` must not throw.
void run_on_thread_team(int threads, FunctionRef<void(int)> work);

}  // namespace sinkwell
