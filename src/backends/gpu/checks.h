#pragma once

#include <cstdint>

#include "backends/gpu/problem.h"
#include "backends/gpu/report.h"

// What the device checks of a call on a caller's own pages.
namespace sinkwell::gpu {

/// A call whose lengths or slots are yet to be checked.
struct Checks {
  Problem problem;
  Lengths lengths = {};

  /// Where the checks write. `refused` and `claims` start as zeros, and `report` is host memory.
  Span* spans = nullptr;
  std::uint64_t* refused = nullptr;
  /// A hash table, of a power of two, that finds two writers of one slot or row.
  std::uint64_t* claims = nullptr;
  Index claim_count = 0;
  std::uint64_t* report = nullptr;
};

}  // namespace sinkwell::gpu
