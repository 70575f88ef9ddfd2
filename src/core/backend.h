#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>

#include "core/batch.h"
#include "core/page_store.h"
#include "core/replayer.h"
#include "sinkwell/runtime.h"
#include "sinkwell/threads.h"

namespace sinkwell {

inline constexpr std::array kGpus{Device::cuda, Device::xpu};

/// Where a call's work is to run. A back end uses the fields that its device has.
struct Launch {
  const Threads* threads = nullptr;
  /// For a store that comes with the attention, if they differ.
  const Threads* store_threads = nullptr;
  /// Called on the calling thread between pieces of work, and may throw.
  const std::function<void()>* poll = nullptr;
  /// Called after the last check and allocation, and before the first write.
  const std::function<void()>* on_planned = nullptr;
  void* stream = nullptr;
  /// The caller's source of device memory, for a call that has no pool.
  const cuda::Workspace* workspace = nullptr;
};

/// What a device does. A call first checks what only the back end can, and plans, or takes up the
/// plan of its step. Until then it may throw ArgumentError, CapacityError or DeviceError, with
/// nothing written.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  Backend(Backend&&) = delete;
  Backend& operator=(Backend&&) = delete;

  /// The memory of one cache, which also copies and exports its pages.
  [[nodiscard]] virtual std::unique_ptr<PageStore> open_store(const CacheOptions& options,
                                                              ModelLayers layers) const = 0;
  /// For steps of up to so many sequences and tokens. Null on a device that has no graphs.
  [[nodiscard]] virtual std::unique_ptr<Replayer> open_replayer(const PageStore& /*pool*/,
                                                                Index /*sequences*/,
                                                                Index /*tokens*/) const {
    return nullptr;
  }

  /// Stores the batch's new tokens, if it has any, and attends.
  virtual void attend(const Batch& batch, const Launch& launch) const = 0;
  virtual void store(const SlotStore& store, const Launch& launch) const = 0;
  virtual void merge(const Merge& merge, const Launch& launch) const = 0;
  /// Fills in its kernels.
  virtual void describe(Info& info) const = 0;

  /// What a device that checks numbers after a call has returned has found since it was last asked.
  [[nodiscard]] virtual Finding take_finding() const { return {}; }

 protected:
  ~Backend() = default;
};

/// What only the back end of the host's own processor does.
class HostBackend : public Backend {
 public:
  [[nodiscard]] virtual Index page_bytes(const CheckedLayer& layer) const = 0;
  /// Differs between processes that lay a page out differently.
  [[nodiscard]] virtual std::array<std::uint64_t, 2> page_layout() const = 0;

  /// Grows this thread's scratch, so that such batches of one sequence allocate nothing while they
  /// bring up to `tokens` and see up to `pages`.
  virtual void reserve(const Batch& batch, Index tokens, Index pages,
                       const Threads& threads) const = 0;

  [[nodiscard]] virtual detail::MaskTiles::Scan mask_scan() const = 0;

 protected:
  ~HostBackend() = default;
};

/// Defined in src/backends/choice.cpp, the only file outside a back end that names one. The first
/// throws DeviceError for a value that is no device, and the second for the cpu too.
const Backend& backend_of(Device device);
const Backend& gpu_backend_of(Device device);
const HostBackend& host_backend();

}  // namespace sinkwell
