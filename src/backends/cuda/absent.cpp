// The back end of a build without SINKWELL_CUDA.
#include "backends/cuda/backend.h"
#include "core/refusal.h"

namespace sinkwell::cuda {
namespace {

[[noreturn]] void refuse_device() {
  refuse<DeviceError>("The device is 'cuda', but this build has only 'cpu'. Build with ",
                      "-DSINKWELL_CUDA=ON, or pip install . -C cmake.define.SINKWELL_CUDA=ON.");
}

}  // namespace

std::unique_ptr<PageStore> open_store(const CacheOptions& /*options*/) { refuse_device(); }

void attend_step(const PageStore& /*store*/, Problem /*problem*/, const CheckedLayer& /*layer*/,
                 std::span<const SequenceView> /*sequences*/, void* /*stream*/) {
  refuse_device();
}

void run_batch(Batch /*batch*/, const Workspace& /*workspace*/, void* /*stream*/) {
  refuse_device();
}

Report take_report() { return {}; }

}  // namespace sinkwell::cuda
