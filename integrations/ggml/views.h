#pragma once

#include <ggml.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "sinkwell/tensor.h"

// ggml's tensors as sinkwell's. ggml lists axes from the finest, and counts strides in bytes.
namespace sinkwell::ggml {

struct ElementType {
  ggml_type type;
  DType dtype;
  std::size_t bytes;
  std::int64_t values;
};

inline constexpr std::array<ElementType, 5> kElementTypes{{
    {GGML_TYPE_F32, DType::f32, 4, 1},
    {GGML_TYPE_F16, DType::f16, 2, 1},
    {GGML_TYPE_BF16, DType::bf16, 2, 1},
    {GGML_TYPE_Q8_0, DType::q8_0, 34, kBlockValues},
    {GGML_TYPE_Q4_0, DType::q4_0, 18, kBlockValues},
}};

/// Null for a type that sinkwell does not read.
inline const ElementType* element_of(const ggml_tensor& tensor) {
  const auto* found = std::ranges::find(kElementTypes, tensor.type, &ElementType::type);
  return found == kElementTypes.end() ? nullptr : found;
}

/// Whether its type is known, its rows have no gaps, and its strides are whole elements.
inline bool has_view(const ggml_tensor& tensor) {
  const ElementType* element = element_of(tensor);
  return element != nullptr && tensor.nb[0] == element->bytes &&
         std::ranges::all_of(tensor.nb, [&](std::size_t nb) { return nb % element->bytes == 0; });
}

/// Of a tensor that `has_view`, with ggml's `axes` in that order, at `slice` on its last axis.
template <class Void, std::size_t Rank>
BasicTensor<Void, Rank> view_of(const ggml_tensor& tensor, const std::array<int, Rank>& axes,
                                std::int64_t slice = 0) {
  const ElementType& element = *element_of(tensor);
  BasicTensor<Void, Rank> view{static_cast<std::byte*>(tensor.data) + slice * tensor.nb[3],
                               element.dtype};
  for (std::size_t i = 0; i < Rank; ++i) {
    view.shape[i] = tensor.ne[axes[i]] / (axes[i] == 0 ? element.values : 1);
    view.strides[i] = static_cast<std::int64_t>(tensor.nb[axes[i]] / element.bytes);
  }
  return view;
}

}  // namespace sinkwell::ggml
