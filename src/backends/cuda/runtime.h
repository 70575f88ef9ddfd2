#pragma once

#include <atomic>
#include <cstdint>

#include "backends/gpu/runtime.h"

namespace sinkwell::cuda {

const gpu::Runtime& runtime();

enum class AttentionKernel : std::uint8_t { mma, hopper };

/// The one that SINKWELL_CUDA_KERNEL names, unless a test has set it since. Throws ArgumentError.
std::atomic<AttentionKernel>& chosen_kernel();

}  // namespace sinkwell::cuda
