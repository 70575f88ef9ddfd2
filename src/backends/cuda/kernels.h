#pragma once

#include <cstdint>
#include <span>

#include "backends/cuda/checks.h"
#include "backends/cuda/copies.h"
#include "backends/cuda/problem.h"
#include "backends/cuda/runtime.h"

// Each of these queues a kernel on the current device. They throw DeviceError.
namespace sinkwell::cuda {

/// Fills in the spans of a batch, or checks the slots of a store.
void check_on_device(const Checks& checks, Stream stream);
void store_tokens(const Problem& problem, Stream stream);
/// With `problem.states`, each block's segments go to so many `parts`, and are yet to be merged.
void attend_segments(const Problem& problem, Index parts, Stream stream);
void merge_segments(const Problem& problem, Stream stream);
void copy_pages(const Copies& copies, Stream stream);
/// The words have been read when it returns, and it never waits for the stream. A memcpy would
/// need pinned memory for that, which could not be used again until the device had caught up.
void upload(std::span<const std::uint64_t> words, void* to, Stream stream);

}  // namespace sinkwell::cuda
