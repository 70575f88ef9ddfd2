#pragma once

#include "backends/cpu/generic/elements.h"

// Moves one head of one token between a caller's tensor and a row of floats.
namespace sinkwell::cpu::SINKWELL_ISA {

/// Room for the longest row, and for two strips that start at its last element.
struct alignas(kCacheLine) RowBuffer : std::array<float, kMaxHeadDim + 2 * kStrip> {};

/// A run of a caller's elements along a tensor's last axis.
template <class Byte>
struct CallerRow {
  Byte* first;
  DType dtype;
  Index size;
  /// In bytes.
  Index stride;
};

/// The row that starts `offset` elements into the tensor.
template <class Void, std::size_t Rank>
auto row_at(const BasicTensor<Void, Rank>& tensor, Index offset) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  const Index size = element_bytes(tensor.dtype);
  return CallerRow<Byte>{static_cast<Byte*>(tensor.data) + offset * size, tensor.dtype,
                         tensor.shape.back(), tensor.strides.back() * size};
}

template <class Void>
auto row_of(const BasicTensor<Void>& tensor, Index token, Index head) {
  return row_at(tensor, token * tensor.strides[0] + head * tensor.strides[1]);
}

/// A block's rows lie far apart in a caller's tensors, where no hardware foresees them.
template <class Byte>
SINKWELL_INLINE void prefetch_row(CallerRow<Byte> row) {
  if (row.stride > Index{sizeof(float)}) return;
  for (Index at = 0; at < row.size * row.stride; at += kCacheLine) {
    __builtin_prefetch(row.first + at, std::is_const_v<Byte> ? 0 : 1);
  }
}

/// Strides are in bytes.
inline void copy_elements(DType dtype, Index count, const std::byte* from, Index from_stride,
                          std::byte* to, Index to_stride) {
  const Index size = value_bytes(dtype);
  if (from_stride == size && to_stride == size) {
    std::memcpy(to, from, static_cast<std::size_t>(count * size));
    return;
  }
  for (Index i = 0; i < count; ++i) {
    if (size == 4) {
      store(to + i * to_stride, load<std::uint32_t>(from + i * from_stride));
    } else if (size == 2) {
      store(to + i * to_stride, load<std::uint16_t>(from + i * from_stride));
    } else {
      to[i * to_stride] = from[i * from_stride];
    }
  }
}

/// Fills `row` with zeros up to a whole strip.
inline void read_row(CallerRow<const std::byte> from, float* row) {
  const auto [first, dtype, dim, stride] = from;
  const Index size = value_bytes(dtype);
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

/// One row after another, and then zeros up to a whole strip.
inline void read_rows(CallerRow<const std::byte> first, CallerRow<const std::byte> second,
                      RowBuffer& row) {
  read_row(first, row.data());
  read_row(second, &row[first.size]);
  std::fill_n(&row[first.size + second.size], kStrip, 0.0F);
}

inline void write_row(const float* row, CallerRow<std::byte> to) {
  const auto [first, dtype, dim, stride] = to;
  const Index size = value_bytes(dtype);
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
