#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "core/range.h"
#include "sinkwell/tensor.h"

// Checks on callers' tensors. Each throws ArgumentError, and `name` starts its message.
namespace sinkwell {

/// A tensor of any rank, as the checks see it. Owns nothing.
struct AnyTensor {
  template <class Void, std::size_t Rank>
  AnyTensor(const BasicTensor<Void, Rank>& tensor)
      : data(tensor.data), dtype(tensor.dtype), shape(tensor.shape), strides(tensor.strides) {}

  const void* data;
  DType dtype;
  std::span<const Index> shape;
  std::span<const Index> strides;
};

/// The element types that a tensor may have.
enum class Elements : std::uint8_t {
  floats,
  floats_or_fp8,
  floats_fp8_or_blocks,
  floats_or_booleans
};

/// That it has data of the right type within reach of 64-bit offsets.
void check_readable(std::string_view name, const AnyTensor& tensor, Elements elements);

/// The same, and that it has the shape `expected`, whose `axes` the message names.
void check_tensor(std::string_view name, const ConstTensor& tensor,
                  const std::array<Index, 3>& expected, std::string_view axes,
                  Elements elements = Elements::floats);

/// That no two of a readable tensor's elements share memory.
void check_writable(std::string_view name, const AnyTensor& tensor);

/// That writing one readable tensor cannot change another.
void check_apart(std::string_view name, const AnyTensor& written, std::string_view other_name,
                 const AnyTensor& other);

/// The same, unless both are the same view: then each row is read before it is written.
void check_apart_or_same(std::string_view name, const AnyTensor& written,
                         std::string_view other_name, const AnyTensor& other);

}  // namespace sinkwell
