#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "sinkwell/tensor.h"

namespace sinkwell::python {

/// Where the elements of an array of any rank lie. Only the first kMostAxes axes are described.
struct Strided {
  static constexpr std::size_t kMostAxes = 4;

  void* data = nullptr;
  std::size_t rank = 0;
  std::array<std::int64_t, kMostAxes> shape{};
  std::array<std::int64_t, kMostAxes> strides{};

  /// Of the first axes.
  template <std::size_t Rank>
  [[nodiscard]] BasicTensor<void, Rank> view(DType dtype) const {
    BasicTensor<void, Rank> tensor{data, dtype};
    std::copy_n(shape.begin(), Rank, tensor.shape.begin());
    std::copy_n(strides.begin(), Rank, tensor.strides.begin());
    return tensor;
  }

  [[nodiscard]] std::size_t axes() const { return std::min(rank, kMostAxes); }

  [[nodiscard]] std::int64_t size() const {
    std::uint64_t product = 1;  // It can wrap only on the way to an axis of 0.
    for (std::size_t axis = 0; axis < axes(); ++axis) product *= shape[axis];
    return static_cast<std::int64_t>(product);
  }

  /// Whether it is row-major and without gaps.
  [[nodiscard]] bool is_dense() const {
    if (rank > kMostAxes) return false;
    std::int64_t inner = 1;
    for (std::size_t axis = rank; axis-- > 0; inner *= shape[axis]) {
      if (shape[axis] > 1 && inner > 0 && strides[axis] != inner) return false;
    }
    return true;
  }
};

}  // namespace sinkwell::python
