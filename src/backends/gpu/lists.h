#pragma once

#include "backends/gpu/parcel.h"

namespace sinkwell::gpu {

/// Sorts the ids of the batch's `select` on the host, and adds them to the parcel as the problem's
/// lists. Returns the outlook of the call, with or without them.
Outlook add_lists(const CallSite& site, const Batch& batch, Problem& problem, Parcel& parcel);

[[noreturn]] void refuse_captured_selection();

}  // namespace sinkwell::gpu
