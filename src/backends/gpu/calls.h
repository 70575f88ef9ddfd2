#pragma once

#include <cstddef>
#include <string_view>

#include "backends/gpu/plan.h"
#include "core/backend.h"

// Calls on a caller's own pages. Their memory is the caller's workspace, so they have no queue.
namespace sinkwell::gpu {

/// The lengths and the slots are on the device, which checks them first.
void attend_arrays(const Runtime& runtime, const Batch& batch, const Launch& launch);
void store_in_device_slots(const Runtime& runtime, const SlotStore& store, const Launch& launch);

/// They are on the host, and are sent along.
void attend_entries(const Runtime& runtime, const Batch& batch, const Launch& launch);
void store_in_host_slots(const Runtime& runtime, const SlotStore& store, const Launch& launch);
void join_parts(const Runtime& runtime, const Merge& merge, const Launch& launch);

/// These have the call's tensors, and where its keys lie.
Problem caller_problem(const CallSite& site, const Batch& batch);
Problem store_problem(const CallSite& site, const SlotStore& store, const SlotTokens& tokens);
/// So many bytes from the caller, aligned to 16.
std::byte* take_workspace(const CallSite& site, const Launch& launch, Index bytes);

}  // namespace sinkwell::gpu
