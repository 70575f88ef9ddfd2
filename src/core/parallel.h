#pragma once

#include <string_view>

#include "core/function_ref.h"
#include "core/range.h"
#include "sinkwell/threads.h"

namespace sinkwell {

/// Runs `task(index, worker)` for every index below `tasks`, in the standard float mode. Workers
/// take the next index as they come free, and are numbered below `threads`. They come from
/// `pool` if there is one, and otherwise 0 is the caller.
/// After an exception no further task starts, and the first exception is thrown here.
void parallel_for(Index tasks, int threads, FunctionRef<void(Index, int)> task,
                  const decltype(Threads::pool)& pool = nullptr);

/// Whose threads `parallel_for` uses: "openmp" or "threads".
std::string_view threading_name();

}  // namespace sinkwell
