#include <gtest/gtest.h>

#include <iostream>
#include <stdexcept>

#include "backend.h"
#include "on_device.h"

namespace sinkwell::test {
namespace {

std::span<const float> floats_of(const ConstTensor& tensor) {
  return {static_cast<const float*>(tensor.data),
          static_cast<std::size_t>(tensor.shape[0] * tensor.shape[1] * tensor.shape[2])};
}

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
  must(cudaMalloc(&memory, bytes));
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

AttentionArgs OnDevice::moved(const AttentionArgs& args) {
  AttentionArgs moved = args;
  moved.query.data = copy_of(floats_of(args.query));
  moved.out.data = copy_of(floats_of(args.out));
  for (auto* tensor : {&moved.key, &moved.value}) {
    if (*tensor) (*tensor)->data = copy_of(floats_of(**tensor));
  }
  for (auto* numbers : {&moved.sinks, &moved.alibi_slopes}) {
    if (*numbers) *numbers = std::span(copy_of(**numbers), (*numbers)->size());
  }
  if (args.lse) moved.lse = std::span(copy_of<float>(*args.lse), args.lse->size());
  moved.stream = stream_;
  return moved;
}

Device tested_device() { return Device::cuda; }
std::vector<Storage> tested_storages() { return {Storage::f16, Storage::bf16, Storage::fp8}; }
bool rounds_weights(Storage /*values*/) { return true; }

Layer fitted(Layer layer) {
  if (layer.head_dim % 64 != 0) {
    layer.head_dim = layer.head_dim <= 8 ? 64 : (layer.head_dim <= 24 ? 128 : 256);
  }
  layer.value_dim.reset();
  layer.values_in_keys = false;
  const std::array nearest{Storage::f16, Storage::f16,  Storage::bf16,
                           Storage::fp8, Storage::bf16, Storage::fp8};
  layer.storage = nearest.at(static_cast<std::size_t>(layer.storage.key));
  return layer;
}

// Each call has a stream of its own, so every case also tests the order between streams.
void attend_from_host(const AttentionArgs& args) {
  OnDevice device;
  const AttentionArgs moved = device.moved(args);
  attention(moved);
  device.read(moved.out.data,
              {static_cast<std::byte*>(args.out.data), floats_of(args.out).size_bytes()});
  if (args.lse && moved.lse) device.read(moved.lse->data(), std::as_writable_bytes(*args.lse));
}

}  // namespace sinkwell::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  try {
    const sinkwell::Cache cache({std::nullopt}, {.device = sinkwell::Device::cuda});
  } catch (const sinkwell::DeviceError& error) {
    std::cerr << "There is no CUDA device to test on. " << error.what() << '\n';
    return 1;
  }
  return RUN_ALL_TESTS();
}
