#pragma once

#include "backends/cuda/problem.h"
#include "core/backend.h"

// The kinds of call. `problem` has the batch's tensors and options, but not where its keys lie.
namespace sinkwell::cuda {

/// Queues one layer of a step, on a cache's own pages.
void attend_step(const Batch& batch, Problem problem, const Launch& launch);

/// These queue the device's checks, and then the work on a caller's pages.
void attend_arrays(const Batch& batch, const Problem& problem, const Launch& launch);
void store_in_slots(const SlotStore& store, const Launch& launch);

/// What the device has found since this was last called.
Finding take_report();

}  // namespace sinkwell::cuda
