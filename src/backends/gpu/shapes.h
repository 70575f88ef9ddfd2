#pragma once

// The sizes of the small kernels' blocks, on which they and the host agree.
namespace sinkwell::gpu {

/// For kernels in which a warp of 32 threads has a head or a row to itself.
inline constexpr int kTaskWarps = 4;
inline constexpr int kTaskThreads = 32 * kTaskWarps;
inline constexpr int kCheckThreads = 128;
inline constexpr int kCopyThreads = 512;
inline constexpr int kPatchThreads = 32;

}  // namespace sinkwell::gpu
