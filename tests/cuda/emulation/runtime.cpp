#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "contexts.h"
#include "machine.h"
#include "threads.h"

using Work = std::function<void()>;

struct EmulatedGraph {
  std::vector<Work> nodes;
};

struct EmulatedStream {
  int device = 0;
  std::deque<Work> waiting;
  std::int64_t queued = 0;
  std::int64_t finished = 0;
  EmulatedGraph* capture = nullptr;
};

struct EmulatedEvent {
  EmulatedStream* stream = nullptr;
  std::int64_t ticket = 0;
};

namespace emulation {
namespace {

constexpr std::align_val_t kAlignment{256};
constexpr int kSharedWithoutAsking = 48 * 1024;

int most_shared() { return (machine().major == 9 ? 227 : 99) * 1024; }

struct Allocation {
  std::size_t bytes;
  int device;
};

struct Device {
  /// For tests in Python, whose tensors are the host's: all memory counts as the device's, and work
  /// runs at once.
  const bool uses_host_memory = std::getenv("SINKWELL_EMULATE_IN_HOST_MEMORY") != nullptr;
  std::recursive_mutex mutex;
  Machine machine;
  /// The first are the default streams of the devices.
  std::deque<EmulatedStream> streams{kDevices};
  std::map<const std::byte*, Allocation> allocations;
  std::size_t allocated = 0;
  std::map<Kernel, int> shared_limits;
  int captures = 0;
};

/// Never destroyed, since a cache may outlive any static.
Device& device() {
  static auto* const kDevice = new Device;
  return *kDevice;
}

thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

EmulatedStream& stream_of(cudaStream_t stream) {
  return stream == nullptr ? device().streams.at(active_device()) : *stream;
}

void run_until(EmulatedStream& stream, std::int64_t ticket) {
  for (; stream.finished < ticket; ++stream.finished) {
    stream.waiting.front()();
    stream.waiting.pop_front();
  }
}

/// A call that needs a context.
template <class Call>
cudaError_t call(const Call& body) {
  const std::scoped_lock lock(device().mutex);
  active_device();
  return machine().faulted ? cudaErrorIllegalAddress : body();
}

/// A call that a capture on any stream forbids, unless the thread has said that it knows better.
template <class Call>
cudaError_t unsafe_call(const Call& body) {
  return call([&] {
    const bool forbidden = device().captures > 0 && capture_mode != cudaStreamCaptureModeRelaxed;
    return forbidden ? cudaErrorStreamCaptureUnsupported : body();
  });
}

cudaError_t enqueue(cudaStream_t handle, Work work) {
  return call([&] {
    EmulatedStream& stream = stream_of(handle);
    if (handle != nullptr && stream.device != active_device()) return cudaErrorInvalidValue;
    if (stream.capture != nullptr) {
      stream.capture->nodes.push_back(std::move(work));
      return cudaSuccess;
    }
    stream.waiting.push_back(std::move(work));
    ++stream.queued;
    if (device().uses_host_memory) run_until(stream, stream.queued);
    return cudaSuccess;
  });
}

cudaError_t wait_for(EmulatedStream& stream, std::int64_t ticket) {
  if (stream.capture != nullptr) return cudaErrorStreamCaptureUnsupported;
  ++machine().waits;
  run_until(stream, ticket);
  return cudaSuccess;
}

template <class Value>
cudaError_t give(Value* to, Value value) {
  *to = value;
  return cudaSuccess;
}

const Allocation* allocation_of(const void* first, std::size_t bytes) {
  const auto* begin = static_cast<const std::byte*>(first);
  auto found = device().allocations.upper_bound(begin);
  if (found == device().allocations.begin()) return nullptr;
  --found;
  return begin + bytes <= found->first + found->second.bytes ? &found->second : nullptr;
}

}  // namespace

int starting_major() {
  const char* kernel = std::getenv("SINKWELL_CUDA_KERNEL");
  return kernel != nullptr && std::strcmp(kernel, "hopper") == 0 ? 9 : 8;
}

Machine& machine() { return device().machine; }

void fail(const char* rule) {
  std::fprintf(stderr, "emulated device: %s\n", rule);
  std::abort();
}

bool is_device_memory(const void* first, std::size_t bytes) {
  return device().uses_host_memory || allocation_of(first, bytes) != nullptr;
}

std::optional<int> device_holding(const void* byte) {
  const std::scoped_lock lock(device().mutex);
  if (int current = 0; device().uses_host_memory && cudaGetDevice(&current) == cudaSuccess) {
    return current;
  }
  const Allocation* allocation = allocation_of(byte, 1);
  return allocation == nullptr ? std::nullopt : std::optional(allocation->device);
}

cudaError_t allow_shared(Kernel kernel, int bytes) {
  return call([&] {
    return bytes > most_shared() ? cudaErrorInvalidValue
                                 : give(&device().shared_limits[kernel], bytes);
  });
}

cudaError_t launch(Kernel kernel, dim3 grid, dim3 block, std::size_t shared_bytes,
                   cudaStream_t stream, std::function<void()> thread) {
  return call([&] {
    const int limit = std::max(kSharedWithoutAsking, device().shared_limits[kernel]);
    if (grid.x == 0 || grid.x >= 1U << 31U || grid.y == 0 || grid.y > 65535 || block.x == 0 ||
        block.x > 1024 || std::cmp_greater(shared_bytes, limit)) {
      return cudaErrorInvalidValue;
    }
    if (++machine().launches == machine().starved_launch) return cudaErrorMemoryAllocation;
    return enqueue(stream, [=, body = std::move(thread)] {
      run_grid(grid, static_cast<int>(block.x), shared_bytes, body);
    });
  });
}

}  // namespace emulation

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's
using namespace emulation;

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorIllegalAddress) return "an illegal memory access was encountered";
  if (error == cudaErrorStreamCaptureUnsupported) return "not permitted when a stream is capturing";
  return "invalid argument";
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int /*device*/) {
  if (which == cudaDevAttrMultiProcessorCount) return give(value, machine().multiprocessors);
  if (which == cudaDevAttrMaxSharedMemoryPerBlockOptin) return give(value, most_shared());
  return give(value, which == cudaDevAttrComputeCapabilityMajor ? machine().major : 0);
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return call([&] {
    *free = machine().memory - device().allocated;
    return give(total, machine().memory);
  });
}

// New memory is all NaN, in every format.
cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  return unsafe_call([&] {
    if (device().allocated + bytes > machine().memory) return cudaErrorMemoryAllocation;
    ++machine().allocations;
    *memory = std::memset(operator new(bytes, kAlignment), 0xff, bytes);
    device().allocated += bytes;
    return give(&device().allocations[static_cast<std::byte*>(*memory)], {bytes, active_device()});
  });
}

// It need not wait for work that uses the memory, so here it does not, and the sanitizer sees it.
cudaError_t cudaFree(void* memory) {
  const std::scoped_lock lock(device().mutex);
  active_device();
  ++machine().waits;
  device().allocated -=
      device().allocations.extract(static_cast<std::byte*>(memory)).mapped().bytes;
  operator delete(memory, kAlignment);
  return cudaSuccess;
}

// Work that runs before the stream has come to it loses what it has written.
cudaError_t cudaMallocAsync(void** memory, std::size_t bytes, cudaStream_t stream) {
  const cudaError_t status = cudaMalloc(memory, bytes);
  return status == cudaSuccess ? cudaMemsetAsync(*memory, 0xff, bytes, stream) : status;
}

// The room counts as free at once, since the stream's next allocation could have it.
cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  return unsafe_call([&] {
    device().allocated -= device().allocations.at(static_cast<std::byte*>(memory)).bytes;
    return enqueue(stream, [memory] {
      device().allocations.erase(static_cast<std::byte*>(memory));
      operator delete(memory, kAlignment);
    });
  });
}

cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  return unsafe_call([&] {
    ++machine().allocations;
    return give(memory, std::memset(operator new(bytes, kAlignment), 0xff, bytes));
  });
}

cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream) {
  return call([&] {
    if (!is_device_memory(memory, bytes)) return cudaErrorInvalidValue;
    return enqueue(stream, [=] { std::memset(memory, value, bytes); });
  });
}

// Pageable memory is read before the call returns. That may wait for the stream, so it counts.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return call([&] {
    const bool to_host = kind == cudaMemcpyDeviceToHost;
    if (!is_device_memory(to_host ? from : to, bytes)) return cudaErrorInvalidValue;
    ++machine().waits;
    if (to_host) return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
    const auto* first = static_cast<const std::byte*>(from);
    return enqueue(stream, [to, staged = std::vector(first, first + bytes)] {
      std::memcpy(to, staged.data(), staged.size());
    });
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return call([&] {
    *stream = &device().streams.emplace_back();
    return give(&(*stream)->device, active_device());
  });
}

// Its work still runs, if something waits for it.
cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) {
  return call([] { return cudaSuccess; });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return unsafe_call([&] { return wait_for(stream_of(stream), stream_of(stream).queued); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return call([&] {
    if (stream_of(stream).capture != nullptr) return cudaErrorStreamCaptureUnsupported;
    if (event->stream == nullptr) return cudaSuccess;
    return enqueue(stream, [recorded = *event] { run_until(*recorded.stream, recorded.ticket); });
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return call([&] { return give(event, new EmulatedEvent); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return call([] { return cudaSuccess; });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call([&] { return give(event, {&stream_of(stream), stream_of(stream).queued}); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return unsafe_call([&] {
    const bool done = event->stream == nullptr || event->stream->finished >= event->ticket;
    return done ? cudaSuccess : cudaErrorNotReady;
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return unsafe_call([&] {
    ++machine().waits;
    if (event->stream != nullptr) run_until(*event->stream, event->ticket);
    return cudaSuccess;
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return call([] { return cudaSuccess; });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return call([&] {
    return give(status, stream_of(stream).capture == nullptr ? cudaStreamCaptureStatusNone
                                                             : cudaStreamCaptureStatusActive);
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  return call([&] {
    ++device().captures;
    return give(&stream->capture, new EmulatedGraph);
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return call([&] {
    --device().captures;
    *graph = nullptr;
    std::swap(*graph, stream->capture);
    return cudaSuccess;
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* runnable, cudaGraph_t graph) {
  return give(runnable, new EmulatedGraph(*graph));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t stream) {
  return enqueue(stream, [nodes = runnable->nodes] {
    for (const Work& node : nodes) node();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t runnable) { return cudaGraphDestroy(runnable); }

// NOLINTEND(readability-identifier-naming)
