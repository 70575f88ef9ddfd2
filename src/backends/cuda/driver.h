#pragma once

#include <optional>

// What the runtime cannot do without making a context on the thread's current device, which is 0 in
// a new thread. A context takes hundreds of megabytes there. These throw DeviceError.
namespace sinkwell::cuda {

/// The device whose memory `data` is in, unless it is the host's.
std::optional<int> owner_of(const void* data);

/// Has the runtime's calls in this thread go to a device, until `pop_context`.
void push_context(int device);
/// Leaves the thread with the context that it had, or with none.
void pop_context();

}  // namespace sinkwell::cuda
