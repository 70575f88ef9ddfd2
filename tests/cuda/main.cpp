#include <gtest/gtest.h>

#include <iostream>
#include <stdexcept>

#include "driver.h"
#include "on_device.h"

namespace sinkwell::test {
namespace {

template <class Args>
void attend_on_copies(const Args& args) {
  OnDevice device;
  const Args moved = device.moved(args);
  attention(moved);
  device.read(moved.out, args.out);
  if (args.lse && moved.lse) device.read(moved.lse->data(), std::as_writable_bytes(*args.lse));
}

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
  moved.query = copy_of(args.query);
  moved.out = copy_of(args.out);
  for (auto* tensor : {&moved.key, &moved.value}) {
    if (*tensor) *tensor = copy_of(**tensor);
  }
  for (auto* numbers : {&moved.sinks, &moved.alibi_slopes}) {
    if (*numbers) *numbers = std::span(copy_of(**numbers), (*numbers)->size());
  }
  if (args.lse) moved.lse = std::span(copy_of<float>(*args.lse), args.lse->size());
  moved.stream = stream_;
  return moved;
}

borrowed::AttentionArgs OnDevice::moved(const borrowed::AttentionArgs& args) {
  borrowed::AttentionArgs moved = args;
  entries_.assign(args.entries.begin(), args.entries.end());
  for (borrowed::Entry& entry : entries_) {
    if (entry.mask) entry.mask = copy_of(*entry.mask);
  }
  moved.entries = entries_;
  moved.query = copy_of(args.query);
  moved.key_pages = copy_of(args.key_pages);
  moved.value_pages = copy_of(args.value_pages);
  moved.out = copy_of(args.out);
  if (args.value_query) moved.value_query = copy_of(*args.value_query);
  if (args.sinks) moved.sinks = std::span(copy_of(*args.sinks), args.sinks->size());
  if (args.lse) moved.lse = std::span(copy_of<float>(*args.lse), args.lse->size());
  moved.on_cuda = on_cuda();
  return moved;
}

borrowed::OnCuda OnDevice::on_cuda() {
  return {[this](Index bytes) { return allocate(bytes); }, stream_};
}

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

// Each call has a stream of its own, so every case also tests the order between streams.
void attend_from_host(const AttentionArgs& args) { attend_on_copies(args); }
void attend_borrowed_from_host(const borrowed::AttentionArgs& args) { attend_on_copies(args); }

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
