#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "core/elements.h"
#include "token.h"
#include "vendor.h"

// Streams and memory for tests, on any GPU. Each vendor's folder supplies vendor.h and the rest.
namespace sinkwell::test {

bool has_graphs();
/// Whether the device is the host's own processor, and so takes any pointer.
bool reads_host_memory();

/// A stream, and the memory of the work on it, which lives as long as it does.
class OnDevice {
 public:
  OnDevice();
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  OnDevice(OnDevice&&) = delete;
  OnDevice& operator=(OnDevice&&) = delete;
  ~OnDevice();

  [[nodiscard]] Stream stream() const { return stream_; }
  void wait() const;
  /// Returns what launches the graph of this work.
  std::function<void()> capture(const std::function<void()>& work) const;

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

  /// The same view of a copy of the memory that it spans. Its strides are not negative.
  template <class Void, std::size_t Rank>
  BasicTensor<Void, Rank> copy_of(BasicTensor<Void, Rank> tensor) {
    tensor.data = copy_of(std::span<const std::byte>(bytes_of(tensor)));
    return tensor;
  }
  /// Fills `to` from its copy.
  template <std::size_t Rank>
  void read(const BasicTensor<void, Rank>& from, const BasicTensor<void, Rank>& to) const {
    read(from.data, bytes_of(to));
  }

  /// The same call on this stream, with copies of its tensors.
  AttentionArgs moved(const AttentionArgs& args);
  borrowed::AttentionArgs moved(const borrowed::AttentionArgs& args);
  borrowed::OnGpu on_gpu();

 private:
  template <class Void, std::size_t Rank>
  static std::span<std::byte> bytes_of(const BasicTensor<Void, Rank>& tensor) {
    Index last = 0;
    for (std::size_t axis = 0; axis < Rank; ++axis) {
      if (tensor.shape[axis] == 0) return {};
      last += (tensor.shape[axis] - 1) * tensor.strides[axis];
    }
    return {static_cast<std::byte*>(const_cast<void*>(tensor.data)),
            static_cast<std::size_t>((last + 1) * element_bytes(tensor.dtype))};
  }

  Stream stream_ = nullptr;
  std::vector<void*> memory_;
  std::vector<borrowed::Entry> entries_;
};

}  // namespace sinkwell::test
