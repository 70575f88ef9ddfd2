#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "backends/gpu/copies.h"
#include "backends/gpu/patches.h"
#include "core/function_ref.h"

namespace sinkwell::gpu {

/// Everything that touches one cache's memory goes through here, and runs on the device in the
/// order in which it came, whatever its stream. So the host can hand out a page again at once.
class Queue {
 public:
  Queue(const Runtime& runtime, int device);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  Queue(Queue&&) = delete;
  Queue& operator=(Queue&&) = delete;
  /// Waits for the work.
  ~Queue();

  [[nodiscard]] const Runtime& runtime() const { return runtime_; }
  [[nodiscard]] int device() const { return device_; }
  /// For work that comes without a stream.
  [[nodiscard]] Stream own_stream() const { return own_stream_; }

  /// Keeps other threads out for several calls, and makes the device current. Throws DeviceError if
  /// the device has ever failed.
  class Hold {
   public:
    explicit Hold(Queue& queue);

   private:
    std::unique_lock<std::recursive_mutex> lock_;
    OnDevice current_;
  };

  /// Only keeps them out, and does so after a failure too.
  [[nodiscard]] std::unique_lock<std::recursive_mutex> lock() { return std::unique_lock(mutex_); }

  /// Throws DeviceError if the device has ever failed, without waiting for it.
  void require_healthy();
  /// Waits for all the work so far, the copies included. The next call reports a failure.
  void finish() noexcept;

  /// Steps begin and end without a stream, so their copies wait here for the next work.
  void copy(const Copy& copy) noexcept;
  /// So does a word that has changed on the host, which is read then. The caller has a `Hold`.
  void patch(Word* to, const Word* from) { changes_.push_back({to, from}); }

  /// `work` queues its own on `stream`. A DeviceError from it is taken for the device's failure.
  void run(Stream stream, FunctionRef<void()> work);
  /// Has the stream's later work follow the cache's, and the cache's follow the stream's.
  void join(Stream stream) {
    run(stream, [] {});
  }

  /// A copy to or from the host, which is done when this returns.
  void transfer(void* to, const void* from, Index bytes, Way way);

 private:
  struct Change {
    Word* to;
    const Word* from;
  };

  /// Runs `work` with a hold, and remembers a DeviceError from it.
  void guarded(FunctionRef<void()> work);
  [[nodiscard]] int sound_device() const;
  void send_pending(Stream stream);
  /// Queues the copies and the patches that wait. False if the device has failed.
  [[nodiscard]] bool flush() noexcept;

  const Runtime& runtime_;
  int device_;
  std::recursive_mutex mutex_;
  Stream own_stream_ = nullptr;
  /// Follows the latest work.
  Event done_ = nullptr;
  Copies copies_;
  std::vector<Change> changes_;
  bool failed_ = false;
  std::string failure_;
};

}  // namespace sinkwell::gpu
