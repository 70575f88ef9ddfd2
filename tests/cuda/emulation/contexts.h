#pragma once

#include <optional>

// Which device a thread's calls go to, as "Interactions with the CUDA Driver API" has it in
// NVIDIA's reference for the runtime.
namespace emulation {

/// For a call that needs a context. A thread that has none gets that of device 0, which this makes.
int active_device();

/// The device that the byte was allocated on.
std::optional<int> device_holding(const void* byte);

}  // namespace emulation
