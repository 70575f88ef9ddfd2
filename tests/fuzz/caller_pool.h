#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "caller_tensor.h"
#include "dice.h"

namespace sinkwell::test {

/// Keys of zero, or values that tell the slots apart, in any type.
class Pool {
 public:
  Pool(Dice& dice, std::array<Index, 3> outer, bool is_zero)
      : dtype_(static_cast<DType>(dice.pick({0, 1, 2, 3, 4, 6, 7}))),
        shape_{outer[0], outer[1], outer[2],
               has_blocks() ? dice.between(1, 2) : dice.pick({1, 3, 16, 17, 32})} {
    if (has_blocks()) {
      blocks_.resize(elements() * (dtype_ == DType::q8_0 ? 34 : 18));
      return;
    }
    std::array<int, 4> order{3, 2, 1, 0};
    for (Index turn = dice.pick({0, 0, 1, 5, 12, 19}); turn > 0; --turn) {
      std::ranges::prev_permutation(order);
    }
    CallerPages& pages = floats_.emplace(dtype_, shape_, order, dice.pick({0, 0, 3}));
    const Index width = shape_[2] * shape_[3];
    for (Index slot = 0; slot < slots(); ++slot) {
      const unsigned bits = encode(dtype_, is_zero ? 0.0F : static_cast<float>(slot % 8));
      for (Index i = 0; i < width; ++i) pages.set(slot, i, bits);
    }
  }

  [[nodiscard]] Index slots() const { return shape_[0] * shape_[1]; }
  [[nodiscard]] Index channels() const { return shape_[3] * (has_blocks() ? kBlockValues : 1); }
  [[nodiscard]] std::vector<std::byte> bytes() const {
    return floats_ ? floats_->bytes() : blocks_;
  }
  [[nodiscard]] double at(Index slot) const {
    return floats_ ? decode(dtype_, floats_->get(slot, 0)) : 0;
  }
  borrowed::Pages view() {
    return floats_ ? floats_->view() : borrowed::Pages::dense(blocks_.data(), dtype_, shape_);
  }

 private:
  [[nodiscard]] bool has_blocks() const { return dtype_ > DType::boolean; }
  [[nodiscard]] Index elements() const { return slots() * shape_[2] * shape_[3]; }

  DType dtype_;
  std::array<Index, 4> shape_;
  std::optional<CallerPages> floats_;
  std::vector<std::byte> blocks_;
};

}  // namespace sinkwell::test
