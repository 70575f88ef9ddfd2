#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "backends/gpu/problem.h"
#include "sinkwell/runtime.h"

namespace sinkwell::gpu {

/// A vendor's handles. Work on one stream runs in order.
using Stream = void*;
using Event = struct VendorEvent*;

/// Those in gpu/device, which each vendor compiles.
enum class Kernel : std::uint8_t {
  check_batch,
  check_slots,
  prepare,
  merge,
  join,
  copy,
  few_patches,
  many_patches,
};

struct LaunchShape {
  Index blocks = 0;
  Index parts = 1;
  int threads = 0;
  std::size_t shared_bytes = 0;
};

enum class Way : std::uint8_t { to_host, to_device };

/// All that the rest of this folder needs of a vendor. A lack of memory is thrown as CapacityError,
/// and any other failure as DeviceError.
class Runtime {
 public:
  Runtime() = default;
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  Runtime(Runtime&&) = delete;
  Runtime& operator=(Runtime&&) = delete;

  /// For messages, as users name the device.
  [[nodiscard]] virtual std::string_view name() const = 0;
  virtual void describe(Info& info) const = 0;
  /// The threads of a warp, or of a sub-group.
  [[nodiscard]] virtual int lanes() const = 0;
  [[nodiscard]] virtual bool has_graphs() const = 0;
  /// Refuses a device that is missing, or that the kernels do not run on. The current one unless
  /// given.
  [[nodiscard]] virtual int checked_device(std::optional<Index> index) const = 0;
  /// The device whose memory `data` is in, unless it is the host's.
  [[nodiscard]] virtual std::optional<int> owner_of(const void* data) const = 0;

  /// For `OnDevice`. The functions that follow work on the device that has been entered.
  [[nodiscard]] virtual int enter(int device) const = 0;
  virtual void leave(int saved) const noexcept = 0;

  [[nodiscard]] virtual Index multiprocessors() const = 0;
  [[nodiscard]] virtual Index memory_bytes() const = 0;

  [[nodiscard]] virtual Stream make_stream() const = 0;
  virtual void destroy(Stream stream) const noexcept = 0;
  /// Whether its work goes into a graph, rather than to the device.
  [[nodiscard]] virtual bool is_captured(Stream stream) const = 0;

  [[nodiscard]] virtual Event make_event() const = 0;
  virtual void destroy(Event event) const noexcept = 0;
  /// Has the event stand for the stream's work so far.
  virtual void mark(Event event, Stream stream) const = 0;
  /// Has the stream's later work, or the host, wait for that.
  virtual void follow(Event event, Stream stream) const = 0;
  virtual void wait_for(Event event) const = 0;
  /// Throws if that work has failed, and does not wait.
  virtual void ask_after(Event event) const = 0;

  /// These four take effect in the stream's order. The first gives null if there is no room, and
  /// otherwise memory that is aligned to 256 bytes.
  [[nodiscard]] virtual void* allocate(Index bytes, Stream stream) const = 0;
  virtual void free(void* memory, Stream stream) const = 0;
  virtual void clear(void* memory, Index bytes, Stream stream) const = 0;
  virtual void copy(void* to, const void* from, Index bytes, Way way, Stream stream) const = 0;

  /// The vendor's one word of host memory for a `Report`, which all its devices can write. Graphs
  /// hold its address, so it is never freed.
  [[nodiscard]] std::uint64_t* report_word() const;
  /// What has been reported since this was last called.
  [[nodiscard]] Finding take_report() const;

  /// `parameter` is the kernel's one, and is copied before this returns.
  virtual void launch(Kernel kernel, const LaunchShape& shape, Stream stream,
                      const void* parameter) const = 0;

  /// Blocks need be no larger than `most_rows`, which is a sequence's for one KV head.
  [[nodiscard]] virtual Tiling tiling(const Problem& problem, Index most_rows) const = 0;
  /// Queues the attention kernel, with each block's states shared by so many `parts`.
  virtual void attend(const Problem& problem, Index parts, Stream stream) const = 0;

 protected:
  ~Runtime() = default;

 private:
  [[nodiscard]] virtual void* allocate_on_host(Index bytes) const = 0;

  mutable std::atomic<std::uint64_t*> report_word_ = nullptr;
};

/// Makes a device current while it lives, and touches no other.
class OnDevice {
 public:
  OnDevice(const Runtime& runtime, int device) : runtime_(runtime), saved_(runtime.enter(device)) {}
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  OnDevice(OnDevice&&) = delete;
  OnDevice& operator=(OnDevice&&) = delete;
  ~OnDevice() { runtime_.leave(saved_); }

 private:
  const Runtime& runtime_;
  int saved_;
};

}  // namespace sinkwell::gpu
