#pragma once

#include <cstdint>

#include "backends/cuda/problem.h"

namespace sinkwell::cuda {

/// A page holds, for each KV head, a panel of keys and then one of values. A panel is
/// [token, channel], and for fp8 it ends with the tokens' scales.
struct PageFormat {
  std::int32_t kv_heads = 0;
  std::int16_t dim = 0;
  DType dtype = DType::bf16;

  [[nodiscard]] constexpr Index panels() const { return Index{2} * kv_heads; }
  [[nodiscard]] constexpr Index token_bytes() const { return Index{dim} * value_bytes(dtype); }
  /// 0 if there are none.
  [[nodiscard]] constexpr Index scales_offset() const {
    return dtype == DType::fp8_e4m3 ? kPageTokens * token_bytes() : 0;
  }
  [[nodiscard]] constexpr Index panel_bytes() const {
    return kPageTokens * (token_bytes() + (scales_offset() == 0 ? 0 : Index{sizeof(float)}));
  }
  [[nodiscard]] constexpr Index bytes() const { return panels() * panel_bytes(); }

  [[nodiscard]] constexpr Panels keys() const {
    return {0, 1, token_bytes(), 2 * panel_bytes(), scales_offset()};
  }
  [[nodiscard]] constexpr Panels values() const {
    return {panel_bytes(), 1, token_bytes(), 2 * panel_bytes(), scales_offset()};
  }
};

}  // namespace sinkwell::cuda
