#pragma once

#include "core/range.h"
#include "sinkwell/tensor.h"

// The element types of callers' tensors, on any device.
namespace sinkwell {

/// Whether an element is a block of kBlockValues codes after their scale.
constexpr bool is_block(DType dtype) { return dtype == DType::q8_0 || dtype == DType::q4_0; }
inline constexpr Index kBlockScaleBytes = 2;

/// For any type but the blocks.
constexpr Index value_bytes(DType dtype) {
  if (dtype == DType::f32) return 4;
  return dtype == DType::f16 || dtype == DType::bf16 ? 2 : 1;
}

constexpr Index element_bytes(DType dtype) {
  if (!is_block(dtype)) return value_bytes(dtype);
  return kBlockScaleBytes + kBlockValues / (dtype == DType::q8_0 ? 1 : 2);
}

/// [pages, page_size, kv_heads, dim]
using Pages = BasicTensor<void, 4>;
using ConstPages = BasicTensor<const void, 4>;

/// The head size of a caller's keys or values.
constexpr Index channels_of(const ConstPages& pages) {
  return pages.shape[3] * (is_block(pages.dtype) ? kBlockValues : 1);
}

/// A float for each head, in the host's memory. They are all 1 unless given.
struct Factors {
  const float* first = nullptr;
  /// 0 if all heads have the same.
  Index stride = 0;

  [[nodiscard]] constexpr float operator[](Index head) const {
    return first == nullptr ? 1 : first[head * stride];
  }
};

}  // namespace sinkwell
