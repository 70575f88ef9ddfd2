#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "sinkwell/tensor.h"

namespace sinkwell::python {

namespace nb = nanobind;

/// A caller's tensor, held for the length of a call and never copied. It takes what
/// `sinkwell._frameworks.export` returns, and None for a tensor that is not given.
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
    if (rank_ != Rank) refuse_form();
    BasicTensor<void, Rank> tensor{data_, dtype_};
    std::copy_n(shape_.begin(), Rank, tensor.shape.begin());
    std::copy_n(strides_.begin(), Rank, tensor.strides.begin());
    return tensor;
  }

  [[nodiscard]] std::optional<ConstTensor> view_if_given() const {
    return given_ ? std::optional<ConstTensor>(view()) : std::nullopt;
  }

  /// A float32 tensor without gaps.
  [[nodiscard]] std::optional<std::span<float>> floats_if_given() const;

 private:
  static constexpr std::size_t kMostAxes = 4;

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
  void hold_capsule(nb::handle capsule);
  [[noreturn]] void refuse_form() const;

  const char* name_;
  const char* axes_;
  bool given_;
  Buffer buffer_;
  nb::ndarray<nb::ro> capsule_;
  void* data_ = nullptr;
  DType dtype_ = DType::f32;
  std::size_t rank_ = 0;
  std::array<std::int64_t, kMostAxes> shape_{};
  std::array<std::int64_t, kMostAxes> strides_{};
};

}  // namespace sinkwell::python
