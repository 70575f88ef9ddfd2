#pragma once

#include <algorithm>
#include <optional>
#include <string_view>

#include "backends/gpu/runtime.h"

namespace sinkwell::gpu {

/// The device and the stream of one call. The device is current while this lives.
class CallSite {
 public:
  CallSite(const Runtime& runtime, int device, Stream stream)
      : runtime_(runtime), stream_(stream), device_(device), current_(runtime, device) {}
  /// The device is that of one of the call's tensors.
  CallSite(const Runtime& runtime, std::string_view name, const void* data, Stream stream)
      : runtime_(runtime),
        stream_(stream),
        device_(runtime.checked_device(device_of(name, data))),
        current_(runtime, device_) {}

  [[nodiscard]] const Runtime& runtime() const { return runtime_; }
  [[nodiscard]] Stream stream() const { return stream_; }

  /// That `data`, unless it is null, is aligned and on the device. A kernel would fault otherwise.
  void check_memory(std::string_view name, const void* data, Index alignment) const;

  template <class Tensor>
  void check_tensor(std::string_view name, const Tensor& tensor) const {
    if (std::ranges::count(tensor.shape, 0) > 0) return;
    check_memory(name, tensor.data, is_block(tensor.dtype) ? 1 : value_bytes(tensor.dtype));
  }

 private:
  /// Refuses the host's memory. Nothing for what may be a graph's, which no device has until it
  /// runs.
  [[nodiscard]] std::optional<int> device_of(std::string_view name, const void* data) const;

  const Runtime& runtime_;
  Stream stream_;
  int device_;
  OnDevice current_;
};

}  // namespace sinkwell::gpu
