#include "backends/sycl/runtime.h"

#include <algorithm>
#include <iterator>
#include <list>
#include <mutex>
#include <utility>

#include "backends/gpu/shapes.h"
#include "backends/sycl/devices.h"
#include "backends/sycl/kernels.h"

namespace sinkwell::xpu {
namespace {

constexpr std::size_t kAlignment = 256;
/// SYCL counts these as compute units, and so many share one Xe core's local memory.
constexpr Index kEnginesInACore = 8;

sycl::event& own(gpu::Event event) { return *reinterpret_cast<sycl::event*>(event); }
const sycl::device& entered() { return devices().all.at(entered_device()); }

/// Null if it has all that the kernels need.
const char* what_it_lacks(const sycl::device& device) {
  namespace info = sycl::info::device;
  if (!device.has(sycl::aspect::usm_device_allocations) ||
      !device.has(sycl::aspect::usm_host_allocations)) {
    return "unified shared memory";
  }
  if (!device.has(sycl::aspect::fp16)) return "float16";
  if (!device.has(sycl::aspect::atomic64)) return "64-bit atomics";
  if (std::ranges::count(device.get_info<info::sub_group_sizes>(), kSubGroup) == 0)
    return "sub-groups of 16";
  if (device.get_info<info::max_work_group_size>() < gpu::kCopyThreads) return "work-groups of 512";
  return device.get_info<info::local_mem_size>() < kMostLocalBytes ? "64 KiB of local memory"
                                                                   : nullptr;
}

/// SYCL frees at once, so memory waits here for the work that may still use it.
class Leaving {
 public:
  static Leaving& all() {
    static auto* const kAll = new Leaving;
    return *kAll;
  }

  void add(void* memory, sycl::event after) {
    const std::scoped_lock lock(mutex_);
    waiting_.emplace_back(memory, std::move(after));
  }

  void free_what_is_done() {
    const std::scoped_lock lock(mutex_);
    waiting_.remove_if([](const auto& each) {
      if (!is_done(each.second)) return false;
      sycl::free(each.first, devices().context);
      return true;
    });
  }

 private:
  std::mutex mutex_;
  std::list<std::pair<void*, sycl::event>> waiting_;
};

class SyclRuntime final : public gpu::Runtime {
 public:
  [[nodiscard]] std::string_view name() const override { return "xpu"; }
  void describe(Info& info) const override { xpu::describe(info); }
  [[nodiscard]] int lanes() const override { return kSubGroup; }
  [[nodiscard]] bool has_graphs() const override { return false; }

  [[nodiscard]] int checked_device(std::optional<Index> index) const override {
    static const std::vector<const char*> kLacking = checked("describing the device", [] {
      std::vector<const char*> lacking;
      std::ranges::transform(devices().all, std::back_inserter(lacking), what_it_lacks);
      return lacking;
    });
    const Index device = index.value_or(0);
    if (device < 0 || device >= std::ssize(kLacking)) {
      refuse<DeviceError>("The device is xpu:", device, ", but there are ", kLacking.size(),
                          ", counted from 0.");
    }
    if (const char* lacking = kLacking[device]; lacking != nullptr) {
      refuse<DeviceError>("xpu:", device, " lacks ", lacking,
                          ", which sinkwell needs. Use the cpu.");
    }
    return static_cast<int>(device);
  }

  // A device that is the host's own processor can read any memory.
  [[nodiscard]] std::optional<int> owner_of(const void* data) const override {
    const Devices& own = devices();
    return checked("finding a tensor's device", [&]() -> std::optional<int> {
      const sycl::usm::alloc kind = sycl::get_pointer_type(data, own.context);
      if (kind != sycl::usm::alloc::device && kind != sycl::usm::alloc::shared) {
        return own.all.size() == 1 && own.all[0].is_cpu() ? std::optional(0) : std::nullopt;
      }
      return std::ranges::find(own.all, sycl::get_pointer_device(data, own.context)) -
             own.all.begin();
    });
  }

  [[nodiscard]] int enter(int device) const override {
    return std::exchange(entered_device(), device);
  }
  void leave(int saved) const noexcept override { entered_device() = saved; }

  [[nodiscard]] Index multiprocessors() const override {
    const Index units = entered().get_info<sycl::info::device::max_compute_units>();
    return entered().is_gpu() ? ceil_div(units, kEnginesInACore) : units;
  }
  [[nodiscard]] Index memory_bytes() const override {
    return static_cast<Index>(entered().get_info<sycl::info::device::global_mem_size>());
  }

  [[nodiscard]] gpu::Stream make_stream() const override {
    return checked("making a queue",
                   [] { return new sycl::queue(new_queue(entered(), devices().context)); });
  }
  void destroy(gpu::Stream stream) const noexcept override {
    delete static_cast<sycl::queue*>(stream);
  }

  // A queue that is being recorded is refused, and so is a wrong one, before a cache's work uses
  // it.
  [[nodiscard]] bool is_captured(gpu::Stream stream) const override {
    if (entered_device() >= 0) checked("asking after the queue", [&] { queue_of(stream); });
    return false;
  }

  [[nodiscard]] gpu::Event make_event() const override {
    return reinterpret_cast<gpu::Event>(new sycl::event);
  }
  void destroy(gpu::Event event) const noexcept override { delete &own(event); }

  void mark(gpu::Event event, gpu::Stream stream) const override {
    own(event) =
        checked("ordering queues", [&] { return queue_of(stream).ext_oneapi_submit_barrier(); });
  }
  void follow(gpu::Event event, gpu::Stream stream) const override {
    checked("ordering queues", [&] {
      if (!is_done(own(event))) queue_of(stream).ext_oneapi_submit_barrier({own(event)});
    });
  }
  void wait_for(gpu::Event event) const override {
    checked("running earlier work", [&] {
      own(event).wait_and_throw();
      Leaving::all().free_what_is_done();
    });
  }
  void ask_after(gpu::Event event) const override {
    checked("running earlier work", [&] { return is_done(own(event)); });
  }

  [[nodiscard]] void* allocate(Index bytes, gpu::Stream stream) const override {
    return checked("allocating", [&] {
      Leaving::all().free_what_is_done();
      return sycl::aligned_alloc_device(kAlignment, static_cast<std::size_t>(bytes),
                                        queue_of(stream));
    });
  }
  void free(void* memory, gpu::Stream stream) const override {
    checked("freeing",
            [&] { Leaving::all().add(memory, queue_of(stream).ext_oneapi_submit_barrier()); });
  }
  void clear(void* memory, Index bytes, gpu::Stream stream) const override {
    checked("clearing memory", [&] {
      in_order(queue_of(stream), [&](sycl::queue& queue) {
        return queue.memset(memory, 0, static_cast<std::size_t>(bytes));
      });
    });
  }
  void copy(void* to, const void* from, Index bytes, gpu::Way /*way*/,
            gpu::Stream stream) const override {
    checked("copying a page", [&] {
      in_order(queue_of(stream), [&](sycl::queue& queue) {
        return queue.memcpy(to, from, static_cast<std::size_t>(bytes));
      });
    });
  }

  void launch(gpu::Kernel kernel, const gpu::LaunchShape& shape, gpu::Stream stream,
              const void* parameter) const override {
    launch_small(kernel, shape, stream, parameter);
  }
  [[nodiscard]] gpu::Tiling tiling(const gpu::Problem& problem, Index most_rows) const override {
    return tiling_for(problem, most_rows);
  }
  void attend(const gpu::Problem& problem, Index parts, gpu::Stream stream) const override {
    xpu::attend(problem, parts, stream);
  }

 private:
  [[nodiscard]] void* allocate_on_host(Index bytes) const override {
    return checked("allocating on the host", [&] {
      void* memory = sycl::malloc_host(static_cast<std::size_t>(bytes), devices().context);
      if (memory == nullptr) throw sycl::exception(sycl::errc::memory_allocation);
      return memory;
    });
  }
};

}  // namespace

const gpu::Runtime& runtime() {
  static constinit const SyclRuntime kRuntime;
  return kRuntime;
}

}  // namespace sinkwell::xpu
