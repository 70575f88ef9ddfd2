#pragma once

#include <optional>
#include <string>

#include "core/range.h"

// The tightest limits among the process's control groups and their ancestors, of v1 or v2, wherever
// those are mounted. `root` stands for "/".
namespace sinkwell {

/// In CPUs, rounded up.
std::optional<Index> cpu_quota(const std::string& root = "");

/// In bytes. A v1 group without a limit gives more than any machine has.
std::optional<Index> memory_limit(const std::string& root = "");

}  // namespace sinkwell
