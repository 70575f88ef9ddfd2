#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <span>

#include "sinkwell/tensor.h"
#include "strided.h"
#include "torch_tensor.h"

namespace sinkwell::python {

namespace nb = nanobind;

/// A caller's tensor, held for the length of a call and never copied. It takes what
/// an `export` in the package returns, and None for a tensor that is not given.
///
/// Holding does not keep a tensor from being resized. So convert a call's numbers first: their
/// `__index__` and `__float__` are the caller's code.
class HeldTensor {
 public:
  enum class Use : std::uint8_t { read, write };

  /// `name` starts the messages, and `axes` says in them what the tensor's axes are.
  HeldTensor(const char* name, nb::handle object, Use use = Use::read,
             const char* axes = "[tokens, heads, dim]");

  template <std::size_t Rank = 3>
  [[nodiscard]] BasicTensor<void, Rank> view() const {
    if (place_.rank != Rank) refuse_form();
    return place_.view<Rank>(dtype_);
  }

  [[nodiscard]] std::optional<ConstTensor> view_if_given() const {
    return given_ ? std::optional<ConstTensor>(view()) : std::nullopt;
  }

  /// A float32 tensor without gaps.
  [[nodiscard]] std::optional<std::span<float>> floats_if_given() const;

 private:
  /// Released when it goes, even out of a constructor that throws.
  struct Buffer : Py_buffer {
    Buffer() : Py_buffer{} {}
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;
    Buffer(Buffer&&) = delete;
    Buffer& operator=(Buffer&&) = delete;
    ~Buffer() { PyBuffer_Release(this); }
  };

  void hold_buffer(nb::handle array, Use use);
  [[noreturn]] void refuse_form() const;

  const char* name_;
  const char* axes_;
  bool given_;
  Buffer buffer_;
  std::optional<TorchTensor> torch_;
  Strided place_;
  DType dtype_ = DType::f32;
};

}  // namespace sinkwell::python
