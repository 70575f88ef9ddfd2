#pragma once

#include "kernels/cpu/generic/logits.h"
#include "kernels/cpu/generic/tensor_rows.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// Reads a caller's mask, a row and a tile at a time.
class MaskReader {
 public:
  explicit MaskReader(const ConstTensor& mask) : mask_(mask) {
    for (std::size_t axis = 0; axis < 3; ++axis) {
      if (mask.shape[axis] == 1) mask_.strides[axis] = 0;
    }
  }

  /// Narrows what a row sees of the tile whose first slot is key `first_key`, and gives it its
  /// biases. They go to `memory`, unless the row before had the same.
  void apply(Index token, Index head, Index first_key, RowInTile& row, float* memory) {
    const Index offset =
        token * mask_.strides[0] + head * mask_.strides[1] + first_key * mask_.strides[2];
    if (biases_ == nullptr || offset != offset_ || row.slots.end > size_) {
      read(offset, row.slots.end, memory);
    }
    const SlotSet seen = seen_ & slot_set(row.slots);
    row.biases = biases_;
    row.slots =
        seen == 0 ? Range{} : Range{std::countr_zero(seen), kPageTokens - std::countl_zero(seen)};
    row.holes = slot_set(row.slots) & ~seen;
  }

 private:
  void read(Index offset, Index size, float* biases) {
    // Only -inf hides a key, so the lowest float must stay finite in base 2.
    constexpr float kLowest = std::numeric_limits<float>::lowest() / 2;
    auto row = row_at(mask_, offset);
    row.size = size;
    read_row(row, biases);
    seen_ = 0;
    for (Index i = 0; i < size; i += kLanes) {
      const Floats bias = load(biases + i);
      const Ints seen = bias != -kInfinity;
      seen_ |= SlotSet{lanes_of(seen)} << i;
      store(biases + i, seen ? max(splat(kLowest), bias * std::numbers::log2e_v<float>) : bias);
    }
    offset_ = offset;
    size_ = size;
    biases_ = biases;
  }

  ConstTensor mask_;
  // What was read last.
  Index offset_ = 0;
  Index size_ = 0;
  const float* biases_ = nullptr;
  SlotSet seen_ = 0;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
