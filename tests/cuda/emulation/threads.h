#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

// Runs a kernel's threads as fibers. Each warp runs alone from one barrier to the next, and each
// lane alone from one warp operation to the next, forwards or backwards by launch.
// That is as far apart as threads can get, so a missing barrier changes the result.
namespace emulation {

inline constexpr int kLanes = 32;

void run_grid(dim3 grid, int threads, std::size_t shared_bytes, const std::function<void()>& body);

/// Where the running thread is.
struct Here {
  int thread = 0;
  dim3 block;
  dim3 grid;
  /// It starts as NaN, and has just the size that the launch asked for.
  std::span<std::byte> shared;
};
extern Here here;

/// What a warp does together, given each lane's operands.
using Operands = std::array<void*, kLanes>;
using WarpOperation = void (*)(const Operands&);

/// All 32 lanes must arrive with the same operation, from the same `line` of source.
void with_warp(WarpOperation operation, void* operands, int line);
/// Every thread of the block must arrive from the same `line`. Returns whether any had `flag`.
bool with_block(bool flag, int line);

/// The target turns to NaN now, and gets its bytes only when the thread waits.
void start_copy(void* to, const void* from, std::size_t bytes);
void finish_copies();

/// That so many bytes are aligned to their size, and lie in the block's shared memory.
void check_shared(const void* first, std::size_t bytes);

}  // namespace emulation
