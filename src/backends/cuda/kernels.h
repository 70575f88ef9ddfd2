#pragma once

#include <optional>

#include "backends/gpu/runtime.h"

// What the files that nvcc compiles give to the rest. They work on the current device, and are as
// the functions of `gpu::Runtime`.
namespace sinkwell::cuda {

gpu::Tiling tiling_for_mma(const gpu::Problem& problem, Index most_rows);
void attend_with_mma(const gpu::Problem& problem, Index parts, gpu::Stream stream);

/// Nothing for a problem that the kernel does not have. That never depends on the tokens.
std::optional<gpu::Tiling> tiling_for_hopper(const gpu::Problem& problem);
void attend_on_hopper(const gpu::Problem& problem, Index parts, gpu::Stream stream);

void launch_small(gpu::Kernel kernel, const gpu::LaunchShape& shape, gpu::Stream stream,
                  const void* parameter);

}  // namespace sinkwell::cuda
