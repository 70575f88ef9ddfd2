#pragma once

// The sizes of the small kernels' blocks, on which they and the host agree.
namespace sinkwell::gpu {

/// For kernels in which a warp has a head or a row to itself.
inline constexpr int kTaskWarps = 4;
inline constexpr int kCheckThreads = 128;
inline constexpr int kCopyThreads = 512;
inline constexpr int kPatchThreads = 32;

}  // namespace sinkwell::gpu
