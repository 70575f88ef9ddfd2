#pragma once

#include <atomic>
#include <cstdint>

#include "backends/gpu/runtime.h"

// The kernels, on the entered device. These are as the functions of `gpu::Runtime`.
namespace sinkwell::xpu {

inline constexpr int kSubGroup = 16;
inline constexpr std::size_t kMostLocalBytes = std::size_t{64} << 10U;

gpu::Tiling tiling_for(const gpu::Problem& problem, Index most_rows);
void attend(const gpu::Problem& problem, Index parts, gpu::Stream stream);
void launch_small(gpu::Kernel kernel, const gpu::LaunchShape& shape, gpu::Stream stream,
                  const void* parameter);

/// Null, unless a test has set it to a word on the device. The attention kernel then adds to that
/// the bytes of keys, values, scales and queries that it loads.
std::atomic<std::uint64_t*>& traffic_counter();

}  // namespace sinkwell::xpu
