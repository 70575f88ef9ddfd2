#include "backends/cuda/page_queue.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/kernels.h"
#include "core/refusal.h"

namespace sinkwell::cuda {

PageQueue::PageQueue(int device) : device_(device) {
  const OnDevice current(device_);
  require(cudaStreamCreateWithFlags(&own_stream_, cudaStreamNonBlocking), "making a stream");
  const cudaError_t status = cudaEventCreateWithFlags(&done_, cudaEventDisableTiming);
  if (status != cudaSuccess) cudaStreamDestroy(own_stream_);
  require(status, "making an event");
}

PageQueue::~PageQueue() {
  try {
    const OnDevice current(device_);
    cudaEventSynchronize(done_);
    scratches_.clear();
    cudaEventDestroy(done_);
    cudaStreamDestroy(own_stream_);
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
    // The runtime has gone, as it does when the process exits, and all this has gone with it.
  }
}

void PageQueue::guarded(FunctionRef<void()> work) {
  const std::scoped_lock lock(mutex_);
  if (failed_) {
    refuse<DeviceError>("This cache's device has failed, and its pages cannot be trusted. Make a ",
                        "new cache, which after a fault takes a new process. ", failure_);
  }
  try {
    const OnDevice current(device_);
    work();
  } catch (const DeviceError& error) {
    failed_ = true;
    failure_ = error.what();
    throw;
  }
}

void PageQueue::in_turn(Stream stream, FunctionRef<void()> work) {
  require(cudaStreamWaitEvent(stream, done_, 0), "ordering streams");
  copy_pages(copies_, stream);
  copies_.clear();
  work();
  require(cudaEventRecord(done_, stream), "ordering streams");
}

void PageQueue::require_healthy() {
  guarded([this] {
    const cudaError_t status = cudaEventQuery(done_);
    if (status == cudaErrorNotReady) {
      cudaGetLastError();
    } else {
      require(status, "running earlier work");
    }
  });
}

DeviceMemory PageQueue::allocate(Index bytes) {
  DeviceMemory memory;
  guarded([&] { memory = try_to_allocate(bytes); });
  return memory;
}

void PageQueue::finish() noexcept {
  try {
    guarded([this] { in_turn(own_stream_, [] {}); });
  } catch (...) {  // NOLINT(bugprone-empty-catch): what was queued before the failure may still run
  }
  try {
    const std::scoped_lock lock(mutex_);
    const OnDevice current(device_);
    require(cudaEventSynchronize(done_), "running earlier work");
  } catch (...) {  // NOLINT(bugprone-empty-catch): after a fault nothing runs
  }
}

void PageQueue::copy(const Copy& copy) noexcept {
  {
    const std::scoped_lock lock(mutex_);
    if (copies_.add(copy)) return;
  }
  try {
    guarded([&] {
      in_turn(own_stream_, [] {});
      copies_.add(copy);
    });
  } catch (...) {  // NOLINT(bugprone-empty-catch): the next call reports it
  }
}

void PageQueue::run(Stream stream, Index scratch_bytes, FunctionRef<void(std::byte*)> work) {
  guarded([&] {
    if (scratch_bytes > scratch_bytes_) {
      // Freeing the old scratch would wait for the device. Doubling bounds what that wastes.
      const Index bytes = std::max({scratch_bytes, 2 * scratch_bytes_, Index{1} << 20});
      DeviceMemory larger = try_to_allocate(bytes);
      if (larger == nullptr) {
        throw CapacityError(message("attention: the device has no memory for ", bytes,
                                    " bytes of scratch. Free some, or lower max_bytes."),
                            bytes);
      }
      scratches_.push_back(std::move(larger));
      scratch_bytes_ = bytes;
    }
    in_turn(stream, [&] { work(scratches_.empty() ? nullptr : scratches_.back().get()); });
  });
}

void PageQueue::transfer(void* to, const void* from, Index bytes, cudaMemcpyKind kind) {
  guarded([&] {
    in_turn(own_stream_, [&] {
      require(cudaMemcpyAsync(to, from, static_cast<std::size_t>(bytes), kind, own_stream_),
              "copying a page");
    });
    require(cudaStreamSynchronize(own_stream_), "copying a page");
  });
}

}  // namespace sinkwell::cuda
