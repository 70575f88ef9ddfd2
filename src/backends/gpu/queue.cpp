#include "backends/gpu/queue.h"

#include <iterator>

#include "core/refusal.h"

namespace sinkwell::gpu {

Queue::Queue(const Runtime& runtime, int device) : runtime_(runtime), device_(device) {
  const OnDevice current(runtime_, device_);
  own_stream_ = runtime_.make_stream();
  try {
    // A kernel takes memory at its first launch, which `flush` must not be short of.
    runtime_.launch(Kernel::copy, {1, 1, kCopyThreads}, own_stream_, &copies_);
    const Patches<kFewPatches> few{};
    runtime_.launch(Kernel::few_patches, {1, 1, kPatchThreads}, own_stream_, &few);
    const Patches<kManyPatches> many{};
    runtime_.launch(Kernel::many_patches, {1, 1, kPatchThreads}, own_stream_, &many);
    done_ = runtime_.make_event();
  } catch (...) {
    runtime_.destroy(own_stream_);
    throw;
  }
}

Queue::~Queue() {
  finish();
  try {
    const OnDevice current(runtime_, device_);
    runtime_.destroy(done_);
    runtime_.destroy(own_stream_);
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
    // The runtime has gone, as it does when the process exits, and all this has gone with it.
  }
}

Queue::Hold::Hold(Queue& queue)
    : lock_(queue.mutex_), current_(queue.runtime_, queue.sound_device()) {}

int Queue::sound_device() const {
  if (!failed_) return device_;
  refuse<DeviceError>("This cache's device has failed, and its pages cannot be trusted. Make a ",
                      "new cache, which after a fault takes a new process. ", failure_);
}

void Queue::guarded(FunctionRef<void()> work) {
  const std::scoped_lock lock(mutex_);
  const int device = sound_device();
  try {
    const OnDevice current(runtime_, device);
    work();
  } catch (const DeviceError& error) {
    failed_ = true;
    failure_ = error.what();
    throw;
  }
}

void Queue::send_pending(Stream stream) {
  if (copies_.count > 0)
    runtime_.launch(Kernel::copy, {copies_.runs, 1, kCopyThreads}, stream, &copies_);
  copies_.clear();
  const auto patch = [&](Index i) { return Patch{changes_[i].to, *changes_[i].from}; };
  send_patches(runtime_, std::ssize(changes_), patch, stream);
  changes_.clear();
}

void Queue::run(Stream stream, FunctionRef<void()> work) {
  guarded([&] {
    runtime_.follow(done_, stream);
    try {
      send_pending(stream);
      work();
    } catch (const CapacityError&) {
      runtime_.mark(done_, stream);  // Some of it may have been queued.
      throw;
    }
    runtime_.mark(done_, stream);
  });
}

// Its callers cannot try again later, so here even a lack of memory is the end.
bool Queue::flush() noexcept {
  const std::scoped_lock lock(mutex_);
  try {
    join(own_stream_);
  } catch (...) {
    failed_ = true;
  }
  return !failed_;
}

void Queue::require_healthy() {
  guarded([this] { runtime_.ask_after(done_); });
}

void Queue::finish() noexcept {
  static_cast<void>(flush());  // What was queued before a failure may still run.
  try {
    const std::scoped_lock lock(mutex_);
    const OnDevice current(runtime_, device_);
    runtime_.wait_for(done_);
  } catch (...) {  // NOLINT(bugprone-empty-catch): after a fault nothing runs
  }
}

void Queue::copy(const Copy& copy) noexcept {
  const std::scoped_lock lock(mutex_);
  if (!copies_.add(copy) && flush()) copies_.add(copy);
}

void Queue::transfer(void* to, const void* from, Index bytes, Way way) {
  const std::scoped_lock lock(mutex_);
  run(own_stream_, [&] { runtime_.copy(to, from, bytes, way, own_stream_); });
  guarded([this] { runtime_.wait_for(done_); });
}

}  // namespace sinkwell::gpu
