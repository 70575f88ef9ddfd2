#pragma once

#include "backends/cpu/generic/logits.h"
#include "backends/cpu/generic/tensor_rows.h"

namespace sinkwell::cpu::SINKWELL_ISA {

/// Reads `size` terms, at most a tile's, from `offset` on. Returns those that do not hide a key.
inline SlotSet read_mask(const ConstTensor& mask, Index offset, Index size, float* terms) {
  auto row = row_at(mask, offset);
  row.size = size;
  read_row(row, terms);
  SlotSet seen = 0;
  for (Index i = 0; i < size; i += kLanes) {
    seen |= SlotSet{lanes_of(load(terms + i) != -kInfinity)} << i;
  }
  return seen & slot_set({0, size});
}

inline bool scan_mask(const ConstTensor& mask, Index token, Index head, std::span<SlotSet> tiles) {
  const Index keys = mask.shape[2];
  const Index offset = token * mask.strides[0] + head * mask.strides[1];
  std::array<float, kPageTokens> terms;
  Ints biased{};
  for (Index key = 0; key < keys; key += kPageTokens) {
    const Index size = std::min(kPageTokens, keys - key);
    tiles[key / kPageTokens] = read_mask(mask, offset + key * mask.strides[2], size, terms.data());
    for (Index i = 0; i < size; i += kLanes) {
      biased |= (load(&terms[i]) != 0) & (load(&terms[i]) != -kInfinity);
    }
  }
  return lanes_of(biased) != 0;
}

/// Reads a caller's mask, a row and a tile at a time.
class MaskReader {
 public:
  explicit MaskReader(const SequenceView& sequence)
      : mask_(repeated(*sequence.mask)),
        plan_(sequence.mask_tiles),
        scales_(sequence.mask_scales) {}

  /// Narrows what a row sees of the tile whose first slot is key `first_key`, and gives it its
  /// biases. They go to `memory`, unless the row before had the same.
  void apply(Index token, Index head, Index first_key, RowInTile& row, float* memory) {
    if (plan_ != nullptr) {
      const detail::MaskTiles::Row& planned = plan_->row(token, head);
      narrow(row, planned.seen(first_key), nullptr);
      if (row.slots.empty() || (row.holes == 0 && !planned.has_biases)) return;
    }
    const Index offset =
        token * mask_.strides[0] + head * mask_.strides[1] + first_key * mask_.strides[2];
    const float scale = scales_[head];
    if (biases_ == nullptr || offset != offset_ || scale != scale_ || row.slots.end > size_) {
      read(offset, row.slots.end, scale, memory);
    }
    narrow(row, seen_, biases_);
  }

 private:
  static void narrow(RowInTile& row, SlotSet seen, const float* biases) {
    seen &= slot_set(row.slots);
    row.biases = biases;
    row.slots = hull(seen);
    row.holes = slot_set(row.slots) & ~seen;
  }

  void read(Index offset, Index size, float scale, float* biases) {
    // Only -inf hides a key, so the lowest float must stay finite in base 2.
    constexpr float kLowest = std::numeric_limits<float>::lowest() / 2;
    seen_ = read_mask(mask_, offset, size, biases);
    const float factor = to_base_2(scale);
    for (Index i = 0; i < size; i += kLanes) {
      const Floats bias = load(biases + i);
      store(biases + i, bias != -kInfinity ? max(splat(kLowest), bias * factor) : bias);
    }
    offset_ = offset;
    size_ = size;
    scale_ = scale;
    biases_ = biases;
  }

  ConstTensor mask_;
  const detail::MaskTiles* plan_;
  Factors scales_;
  // What was read last.
  Index offset_ = 0;
  Index size_ = 0;
  float scale_ = 1;
  const float* biases_ = nullptr;
  SlotSet seen_ = 0;
};

}  // namespace sinkwell::cpu::SINKWELL_ISA
