#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "token.h"

namespace sinkwell::test {

/// The value of some bits, worked out from the format's definition.
double decode(DType dtype, unsigned bits);
/// The bits of a value that the format holds exactly, or of a NaN.
unsigned encode(DType dtype, float value);

/// Memory that stands for a caller's, with its axes in any order and any gaps between them.
class CallerPages {
 public:
  /// `order` lists the axes from the finest. Everything starts as NaN.
  CallerPages(DType dtype, std::array<Index, 4> shape, std::array<int, 4> order = {3, 2, 1, 0},
              Index gap = 0);

  [[nodiscard]] borrowed::Pages view();
  [[nodiscard]] const std::vector<std::byte>& bytes() const { return bytes_; }

  /// `index` counts the token's [kv_heads, dim] elements.
  [[nodiscard]] unsigned get(Index slot, Index index) const;
  void set(Index slot, Index index, unsigned bits);

 private:
  [[nodiscard]] Index offset(Index slot, Index index) const;

  borrowed::Pages layout_;
  Index size_;
  std::vector<std::byte> bytes_;
};

}  // namespace sinkwell::test
