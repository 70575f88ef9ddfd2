#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

namespace sinkwell {

/// The element type of a caller's tensor.
enum class DType : std::uint8_t { f32, f16, bf16 };

/// A view of [tokens, heads, dim] that owns nothing. Strides count elements and may be negative.
template <class Void>
struct BasicTensor {
  Void* data = nullptr;
  DType dtype = DType::f32;
  std::array<std::int64_t, 3> shape{};
  std::array<std::int64_t, 3> strides{};

  /// A row-major view without gaps.
  static BasicTensor dense(Void* data, DType dtype, std::array<std::int64_t, 3> shape) {
    return {data, dtype, shape, {shape[1] * shape[2], shape[2], 1}};
  }

  /// A writable view can be read too.
  template <class Const>
    requires(std::is_same_v<Const, const Void> && !std::is_const_v<Void>)
  operator BasicTensor<Const>() const {
    return {data, dtype, shape, strides};
  }
};

using Tensor = BasicTensor<void>;
using ConstTensor = BasicTensor<const void>;

}  // namespace sinkwell
