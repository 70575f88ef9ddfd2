#pragma once

#include <memory>
#include <span>

#include "backends/cuda/batch.h"
#include "backends/cuda/problem.h"
#include "core/layer.h"
#include "core/page_store.h"
#include "core/page_view.h"

// All that the rest of the library calls. It needs no CUDA header, and a build without the back end
// has absent.cpp in its place. Each throws DeviceError.
namespace sinkwell::cuda {

std::unique_ptr<PageStore> open_store(const CacheOptions& options);

/// Queues one layer of a step. `store` is from `open_store`, and `problem` has what the caller
/// gave.
void attend_step(const PageStore& store, Problem problem, const CheckedLayer& layer,
                 std::span<const SequenceView> sequences, void* stream);

/// Queues a call on a caller's pages: its checks, its store and, if it has queries, its attention.
void run_batch(Batch batch, const Workspace& workspace, void* stream);

/// What the device has found since this was last called.
Report take_report();

}  // namespace sinkwell::cuda
