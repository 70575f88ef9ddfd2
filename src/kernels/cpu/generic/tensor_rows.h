#pragma once

#include "kernels/cpu/generic/vector.h"

// Moves one head of one token between a caller's tensor and a row of floats.
namespace sinkwell::cpu::SINKWELL_ISA {

/// Room for the longest row, and for a vector that starts at its last element.
using RowBuffer = std::array<float, kMaxHeadDim + kStrip>;

SINKWELL_INLINE Floats load_as(DType dtype, const void* address) {
  if (dtype == DType::f32) return load(address);
  return dtype == DType::f16 ? widen_f16(load<Halves>(address)) : widen_bf16(load<Halves>(address));
}

SINKWELL_INLINE void store_as(DType dtype, void* address, Floats floats) {
  if (dtype == DType::f32) {
    store(address, floats);
  } else {
    store(address, dtype == DType::f16 ? narrow_f16(floats) : narrow_bf16(floats));
  }
}

/// Strides are in bytes.
inline void copy_elements(DType dtype, Index count, const std::byte* from, Index from_stride,
                          std::byte* to, Index to_stride) {
  for (Index i = 0; i < count; ++i) {
    if (dtype == DType::f32) {
      store(to + i * to_stride, load<std::uint32_t>(from + i * from_stride));
    } else {
      store(to + i * to_stride, load<std::uint16_t>(from + i * from_stride));
    }
  }
}

template <class Void>
Index row_offset(const BasicTensor<Void>& tensor, Index token, Index head) {
  return (token * tensor.strides[0] + head * tensor.strides[1]) * element_bytes(tensor.dtype);
}

/// Fills `row` with zeros up to a whole strip.
inline void read_row(const ConstTensor& tensor, Index token, Index head, float* row) {
  const DType dtype = tensor.dtype;
  const Index dim = tensor.shape[2];
  const Index size = element_bytes(dtype);
  const Index stride = tensor.strides[2] * size;
  const auto* first = static_cast<const std::byte*>(tensor.data) + row_offset(tensor, token, head);
  const Index direct = stride == size ? round_down(dim, kLanes) : 0;
  for (Index i = 0; i < direct; i += kLanes) store(row + i, load_as(dtype, first + i * size));
  for (Index i = direct; i < round_up(dim, kStrip); i += kLanes) {
    std::array<std::byte, sizeof(Floats)> staged{};
    if (i < dim) {
      copy_elements(dtype, std::min<Index>(kLanes, dim - i), first + i * stride, stride,
                    staged.data(), size);
    }
    store(row + i, load_as(dtype, staged.data()));
  }
}

inline void write_row(const float* row, const Tensor& tensor, Index token, Index head) {
  const DType dtype = tensor.dtype;
  const Index dim = tensor.shape[2];
  const Index size = element_bytes(dtype);
  const Index stride = tensor.strides[2] * size;
  auto* first = static_cast<std::byte*>(tensor.data) + row_offset(tensor, token, head);
  const Index direct = stride == size ? round_down(dim, kLanes) : 0;
  for (Index i = 0; i < direct; i += kLanes) store_as(dtype, first + i * size, load(row + i));
  for (Index i = direct; i < dim; i += kLanes) {
    std::array<std::byte, sizeof(Floats)> staged{};
    store_as(dtype, staged.data(), load(row + i));
    copy_elements(dtype, std::min<Index>(kLanes, dim - i), staged.data(), size, first + i * stride,
                  stride);
  }
}

}  // namespace sinkwell::cpu::SINKWELL_ISA
