#include "backends/cuda/runtime.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "backends/cuda/driver.h"
#include "backends/cuda/kernels.h"
#include "backends/cuda/launch.h"
#include "core/refusal.h"

namespace sinkwell::cuda {
namespace {

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  require(cudaDeviceGetAttribute(&value, which, device), "describing the device");
  return value;
}

int current_device() {
  int device = 0;
  require(cudaGetDevice(&device), "finding the current device");
  return device;
}

cudaStream_t own(gpu::Stream stream) { return static_cast<cudaStream_t>(stream); }
cudaEvent_t own(gpu::Event event) { return reinterpret_cast<cudaEvent_t>(event); }

class CudaRuntime final : public gpu::Runtime {
 public:
  [[nodiscard]] std::string_view name() const override { return "cuda"; }

  [[nodiscard]] int lanes() const override { return 32; }
  [[nodiscard]] bool has_graphs() const override { return true; }

  void describe(Info& info) const override { cuda::describe(info); }

  [[nodiscard]] int checked_device(std::optional<Index> index) const override {
    int count = 0;
    require(cudaGetDeviceCount(&count), "looking for a 'cuda' device");
    if (index && (*index < 0 || *index >= count)) {
      refuse<DeviceError>("The device is cuda:", *index, ", but there are ", count,
                          ", counted from 0.");
    }
    const int device = index ? static_cast<int>(*index) : current_device();
    const int model = 10 * attribute(cudaDevAttrComputeCapabilityMajor, device) +
                      attribute(cudaDevAttrComputeCapabilityMinor, device);
    if (model < 80) {
      refuse<DeviceError>("cuda:", device, " is of sm_", model,
                          ", but sinkwell needs sm_80 or later.");
    }
    if (model != 90 && chosen_kernel() == AttentionKernel::hopper) {
      refuse<DeviceError>("cuda:", device, " is of sm_", model,
                          ", but SINKWELL_CUDA_KERNEL=hopper needs sm_90. Unset it.");
    }
    return device;
  }

  [[nodiscard]] std::optional<int> owner_of(const void* data) const override {
    return cuda::owner_of(data);
  }

  // The relaxed mode lets this thread allocate, and ask after events, while some stream is being
  // captured: none of that belongs in the graph.
  [[nodiscard]] int enter(int device) const override {
    push_context(device);
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    return mode;
  }

  void leave(int saved) const noexcept override {
    auto mode = static_cast<cudaStreamCaptureMode>(saved);
    cudaThreadExchangeStreamCaptureMode(&mode);
    pop_context();
  }

  [[nodiscard]] Index multiprocessors() const override {
    return attribute(cudaDevAttrMultiProcessorCount, current_device());
  }

  [[nodiscard]] Index memory_bytes() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    require(cudaMemGetInfo(&free, &total), "describing the device");
    return static_cast<Index>(total);
  }

  [[nodiscard]] gpu::Stream make_stream() const override {
    cudaStream_t stream = nullptr;
    require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
    return stream;
  }
  void destroy(gpu::Stream stream) const noexcept override { cudaStreamDestroy(own(stream)); }

  [[nodiscard]] bool is_captured(gpu::Stream stream) const override {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    require(cudaStreamIsCapturing(own(stream), &status), "asking after the stream");
    return status != cudaStreamCaptureStatusNone;
  }

  [[nodiscard]] gpu::Event make_event() const override {
    cudaEvent_t event = nullptr;
    require(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
    return reinterpret_cast<gpu::Event>(event);
  }
  void destroy(gpu::Event event) const noexcept override { cudaEventDestroy(own(event)); }

  void mark(gpu::Event event, gpu::Stream stream) const override {
    require(cudaEventRecord(own(event), own(stream)), "ordering streams");
  }
  void follow(gpu::Event event, gpu::Stream stream) const override {
    require(cudaStreamWaitEvent(own(stream), own(event), 0), "ordering streams");
  }
  void wait_for(gpu::Event event) const override {
    require(cudaEventSynchronize(own(event)), "running earlier work");
  }
  void ask_after(gpu::Event event) const override {
    const cudaError_t status = cudaEventQuery(own(event));
    if (status == cudaErrorNotReady) {
      cudaGetLastError();
    } else {
      require(status, "running earlier work");
    }
  }

  [[nodiscard]] void* allocate(Index bytes, gpu::Stream stream) const override {
    void* memory = nullptr;
    const cudaError_t status =
        cudaMallocAsync(&memory, static_cast<std::size_t>(bytes), own(stream));
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      return nullptr;
    }
    require(status, "allocating");
    return memory;
  }
  void free(void* memory, gpu::Stream stream) const override {
    require(cudaFreeAsync(memory, own(stream)), "freeing");
  }
  void clear(void* memory, Index bytes, gpu::Stream stream) const override {
    require(cudaMemsetAsync(memory, 0, static_cast<std::size_t>(bytes), own(stream)),
            "clearing memory");
  }
  void copy(void* to, const void* from, Index bytes, gpu::Way way,
            gpu::Stream stream) const override {
    const auto kind = way == gpu::Way::to_host ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice;
    require(cudaMemcpyAsync(to, from, static_cast<std::size_t>(bytes), kind, own(stream)),
            "copying a page");
  }
  [[nodiscard]] void* allocate_on_host(Index bytes) const override {
    void* memory = nullptr;
    require(cudaHostAlloc(&memory, static_cast<std::size_t>(bytes),
                          cudaHostAllocPortable | cudaHostAllocMapped),
            "allocating pinned memory");
    return memory;
  }

  void launch(gpu::Kernel kernel, const gpu::LaunchShape& shape, gpu::Stream stream,
              const void* parameter) const override {
    launch_small(kernel, shape, stream, parameter);
  }

  [[nodiscard]] gpu::Tiling tiling(const gpu::Problem& problem, Index most_rows) const override {
    if (chosen_kernel() == AttentionKernel::hopper) {
      if (const auto own_tiling = tiling_for_hopper(problem)) {
        return {own_tiling->rows, own_tiling->width, static_cast<int>(AttentionKernel::hopper)};
      }
    }
    return tiling_for_mma(problem, most_rows);
  }

  void attend(const gpu::Problem& problem, Index parts, gpu::Stream stream) const override {
    const bool on_hopper = problem.tiling.kernel == static_cast<int>(AttentionKernel::hopper);
    (on_hopper ? attend_on_hopper : attend_with_mma)(problem, parts, stream);
  }
};

}  // namespace

void require(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the host does not find it later, and take it for its own
  if (status == cudaErrorMemoryAllocation) {
    // As when a kernel is loaded, at its first launch. The device is none the worse for it.
    throw CapacityError(message("The device ran out of memory while ", doing, ". Free some."), 0);
  }
  refuse<DeviceError>("CUDA failed while ", doing, ": ", cudaGetErrorString(status), ".");
}

int most_shared_bytes() {
  return attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, current_device());
}

const gpu::Runtime& runtime() {
  static constinit const CudaRuntime kRuntime;
  return kRuntime;
}

}  // namespace sinkwell::cuda
