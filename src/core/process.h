#pragma once

#include "core/range.h"

// What the operating system says about this process.
namespace sinkwell {

/// True after a fork with no exec. On Linux that includes a fork before this library was loaded.
bool is_forked_child();

/// How many CPUs the calling thread may run on.
Index allowed_cpus();

}  // namespace sinkwell
