#pragma once

#include <atomic>
#include <cstdint>

#include "sinkwell/runtime.h"

// This needs no CUDA header, so the library has it too, beside the module.
namespace sinkwell::cuda {

enum class AttentionKernel : std::uint8_t { mma, hopper };

/// The one that SINKWELL_CUDA_KERNEL names, unless a test has set it since. Throws ArgumentError.
std::atomic<AttentionKernel>& chosen_kernel();

void describe(Info& info);

}  // namespace sinkwell::cuda
