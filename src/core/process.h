#pragma once

#include <optional>
#include <string>

#include "core/range.h"

// What the operating system says about this process.
namespace sinkwell {

/// True after a fork with no exec. On Linux that includes a fork before this library was loaded.
bool is_forked_child();

/// How many CPUs the calling thread may run on.
Index allowed_cpus();

/// The tightest CPU quota, rounded up, of the process's control groups (v1 or v2) and their
/// ancestors. `root` stands for "/".
std::optional<Index> cpu_quota(const std::string& root = "");

}  // namespace sinkwell
