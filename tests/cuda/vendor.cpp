// What the tests of every GPU need of CUDA.
#include <memory>
#include <stdexcept>

#include "driver.h"
#include "on_device.h"

namespace sinkwell::test {
namespace {

bool tests_hopper() { return info().cuda_kernel == "hopper"; }

}  // namespace

void must(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

OnDevice::OnDevice() { must(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)); }

OnDevice::~OnDevice() {
  cudaStreamSynchronize(stream_);
  for (void* memory : memory_) cudaFree(memory);
  cudaStreamDestroy(stream_);
}

void OnDevice::wait() const { must(cudaStreamSynchronize(stream_)); }

void* OnDevice::allocate(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = nullptr;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  must(cudaThreadExchangeStreamCaptureMode(&mode));
  const cudaError_t status = cudaMalloc(&memory, bytes);
  must(cudaThreadExchangeStreamCaptureMode(&mode));
  must(status);
  return memory_.emplace_back(memory);
}

void OnDevice::write(const void* to, std::span<const std::byte> bytes) const {
  if (bytes.empty()) return;
  must(cudaMemcpyAsync(const_cast<void*>(to), bytes.data(), bytes.size(), cudaMemcpyHostToDevice,
                       stream_));
}

void OnDevice::read(const void* from, std::span<std::byte> bytes) const {
  if (bytes.empty()) return;
  must(cudaMemcpyAsync(bytes.data(), from, bytes.size(), cudaMemcpyDeviceToHost, stream_));
  wait();
}

std::function<void()> OnDevice::capture(const std::function<void()>& work) const {
  wait();
  must(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
  work();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  must(cudaStreamEndCapture(stream_, &graph));
  must(cudaGraphInstantiate(&runnable, graph));
  must(cudaGraphDestroy(graph));
  const std::shared_ptr<void> held(runnable, cudaGraphExecDestroy);
  return [held, runnable, stream = stream_] { must(cudaGraphLaunch(runnable, stream)); };
}

bool has_graphs() { return true; }
bool reads_host_memory() { return false; }

Device tested_device() { return Device::cuda; }

std::vector<Storage> tested_storages() {
  if (tests_hopper()) return {Storage::f16, Storage::bf16};
  return {kStorages.begin(), kStorages.end()};
}

Layer fitted(Layer layer) {
  if (!tests_hopper()) return layer;
  layer.head_dim = layer.head_dim <= 16 || layer.head_dim == 64 ? 64 : 128;
  layer.value_dim.reset();
  layer.values_in_keys = false;
  layer.storage = layer.storage.key <= Storage::f16 ? Storage::f16 : Storage::bf16;
  return layer;
}

bool rounds_weights(StoragePair storage) {
  return storage.key != Storage::f32 && storage.value != Storage::f32;
}

double bound_for_borrowed(DType pages) {
  if (pages == DType::f32) return 2e-4;
  return pages == DType::f16 ? 4e-3 : 2e-2;
}

}  // namespace sinkwell::test
