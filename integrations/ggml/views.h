#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "abi.h"
#include "sinkwell/tensor.h"

// ggml's tensors as sinkwell's. ggml lists axes from the finest, and counts strides in bytes.
namespace sinkwell::ggml {

struct ElementType {
  Type type;
  std::string_view name;
  DType dtype;
  std::size_t bytes;
  std::int64_t values;
};

inline constexpr std::array<ElementType, 5> kElementTypes{{
    {Type::f32, "f32", DType::f32, 4, 1},
    {Type::f16, "f16", DType::f16, 2, 1},
    {Type::bf16, "bf16", DType::bf16, 2, 1},
    {Type::q8_0, "q8_0", DType::q8_0, 34, kBlockValues},
    {Type::q4_0, "q4_0", DType::q4_0, 18, kBlockValues},
}};

/// Null for a type that sinkwell does not read.
inline const ElementType* element_of(const Node& tensor) {
  const auto* found = std::ranges::find(kElementTypes, tensor.type, &ElementType::type);
  return found == kElementTypes.end() ? nullptr : found;
}

/// Whether its type is known, its rows have no gaps, and its strides are whole elements.
inline bool has_view(const Node& tensor) {
  const ElementType* element = element_of(tensor);
  return element != nullptr && tensor.strides[0] == element->bytes &&
         std::ranges::all_of(tensor.strides,
                             [&](std::size_t stride) { return stride % element->bytes == 0; });
}

/// Of a tensor that `has_view`, with ggml's `axes` in that order, at `slice` on its last axis.
template <class Void, std::size_t Rank>
BasicTensor<Void, Rank> view_of(const Node& tensor, const std::array<int, Rank>& axes,
                                std::int64_t slice = 0) {
  const ElementType& element = *element_of(tensor);
  BasicTensor<Void, Rank> view{static_cast<std::byte*>(tensor.data) + slice * tensor.strides[3],
                               element.dtype};
  for (std::size_t i = 0; i < Rank; ++i) {
    view.shape[i] = tensor.shape[axes[i]] / (axes[i] == 0 ? element.values : 1);
    view.strides[i] = static_cast<std::int64_t>(tensor.strides[axes[i]] / element.bytes);
  }
  return view;
}

}  // namespace sinkwell::ggml
