#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace sinkwell {

/// The element type of a caller's tensor. The fp8 types are for keys and values that the caller
/// owns (e4m3 is the kind without infinities), and `boolean`, one byte each, is for masks.
///
/// An element of q8_0 or q4_0, which are ggml's, is a block of kBlockValues keys or values: a
/// float16 scale and then the codes. q8_0 has 32 signed bytes. q4_0 has 16 bytes, of which byte i
/// holds 8 + value i in its low half and 8 + value (i + 16) in its high half.
enum class DType : std::uint8_t { f32, f16, bf16, fp8_e4m3, fp8_e5m2, boolean, q8_0, q4_0 };

inline constexpr std::int64_t kBlockValues = 32;

/// A view that owns nothing. Strides count elements and may be negative.
template <class Void, std::size_t Rank = 3>
struct BasicTensor {
  Void* data = nullptr;
  DType dtype = DType::f32;
  std::array<std::int64_t, Rank> shape{};
  std::array<std::int64_t, Rank> strides{};

  /// A row-major view without gaps.
  static BasicTensor dense(Void* data, DType dtype, std::array<std::int64_t, Rank> shape) {
    BasicTensor tensor{data, dtype, shape};
    tensor.strides.back() = 1;
    for (std::size_t axis = Rank - 1; axis > 0; --axis) {
      tensor.strides[axis - 1] = tensor.strides[axis] * shape[axis];
    }
    return tensor;
  }

  /// A writable view can be read too.
  template <class Const>
    requires(std::is_same_v<Const, const Void> && !std::is_const_v<Void>)
  operator BasicTensor<Const, Rank>() const {
    return {data, dtype, shape, strides};
  }
};

/// [tokens, heads, dim]
using Tensor = BasicTensor<void>;
using ConstTensor = BasicTensor<const void>;

/// A view of int32 or int64. Strides count elements, and 0 repeats one.
template <std::size_t Rank>
struct Integers {
  const void* data = nullptr;
  bool is_int64 = false;
  std::array<std::int64_t, Rank> shape{};
  std::array<std::int64_t, Rank> strides{};
};

}  // namespace sinkwell
