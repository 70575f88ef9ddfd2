#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <span>
#include <vector>

#include "token.h"

// Streams and memory for tests, on a real device or the emulated one.
namespace sinkwell::test {

/// Throws std::runtime_error.
void must(cudaError_t status);

/// A stream, and the memory of the work on it, which lives as long as it does.
class OnDevice {
 public:
  OnDevice();
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  OnDevice(OnDevice&&) = delete;
  OnDevice& operator=(OnDevice&&) = delete;
  ~OnDevice();

  [[nodiscard]] cudaStream_t stream() const { return stream_; }
  void wait() const;

  /// Null for no bytes.
  void* allocate(std::size_t bytes);
  void write(const void* to, std::span<const std::byte> bytes) const;
  /// Waits for the stream.
  void read(const void* from, std::span<std::byte> bytes) const;

  template <class Item>
  Item* copy_of(std::span<const Item> items) {
    void* memory = allocate(items.size_bytes());
    write(memory, std::as_bytes(items));
    return static_cast<Item*>(memory);
  }
  template <class Item>
  Item* copy_of(const std::vector<Item>& items) {
    return copy_of(std::span(items));
  }

  template <class Item>
  std::vector<Item> read(const Item* from, Index count) const {
    std::vector<Item> items(count);
    read(from, std::as_writable_bytes(std::span(items)));
    return items;
  }

  /// The same call on this stream, with copies of its dense float32 tensors.
  AttentionArgs moved(const AttentionArgs& args);

 private:
  cudaStream_t stream_ = nullptr;
  std::vector<void*> memory_;
};

}  // namespace sinkwell::test
