#pragma once

#include <cstddef>
#include <mutex>
#include <string>
#include <vector>

#include "backends/cuda/copies.h"
#include "backends/cuda/runtime.h"
#include "core/function_ref.h"

namespace sinkwell::cuda {

/// Everything that touches one cache's pages goes through here, and runs on the device in the order
/// in which it came, whatever its stream. So the host can hand out a page again at once.
class PageQueue {
 public:
  explicit PageQueue(int device);
  PageQueue(const PageQueue&) = delete;
  PageQueue& operator=(const PageQueue&) = delete;
  PageQueue(PageQueue&&) = delete;
  PageQueue& operator=(PageQueue&&) = delete;
  /// Waits for the work, and frees the scratch.
  ~PageQueue();

  [[nodiscard]] int device() const { return device_; }

  /// Throws DeviceError if the device has ever failed, without waiting for it.
  void require_healthy();

  /// Null if the device has no room.
  [[nodiscard]] DeviceMemory allocate(Index bytes);
  /// Waits for all the work so far, the copies included. The next call reports a failure.
  void finish() noexcept;

  /// Steps begin and end without a stream, so their copies wait here for the next work.
  void copy(const Copy& copy) noexcept;

  /// `work` queues its kernels on `stream`, and is given so many bytes of scratch. Throws
  /// CapacityError and DeviceError.
  void run(Stream stream, Index scratch_bytes, FunctionRef<void(std::byte*)> work);

  /// A copy to or from the host, which is done when this returns.
  void transfer(void* to, const void* from, Index bytes, cudaMemcpyKind kind);

 private:
  /// Runs `work` with the lock held and the device current, and remembers a DeviceError from it.
  void guarded(FunctionRef<void()> work);
  void in_turn(Stream stream, FunctionRef<void()> work);

  int device_;
  std::mutex mutex_;
  Stream own_stream_ = nullptr;
  /// Follows the latest work.
  cudaEvent_t done_ = nullptr;
  Copies copies_;
  /// The last is in use.
  std::vector<DeviceMemory> scratches_;
  Index scratch_bytes_ = 0;
  bool failed_ = false;
  std::string failure_;
};

}  // namespace sinkwell::cuda
