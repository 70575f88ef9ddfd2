#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/grid.h"
#include "core/range.h"
#include "sinkwell/tensor.h"

namespace sinkwell {

/// Some slots of a tile, as bits.
using SlotSet = std::uint64_t;

constexpr SlotSet slot_set(Range slots) {
  return slots.empty() ? 0 : ~SlotSet{0} >> (kPageTokens - slots.size()) << slots.begin;
}

/// From the first slot of a set to its last.
constexpr Range hull(SlotSet slots) {
  return slots == 0 ? Range{} : Range{__builtin_ctzll(slots), kPageTokens - __builtin_clzll(slots)};
}

/// A mask whose axes of size 1 can be indexed like full ones.
inline ConstTensor repeated(ConstTensor mask) {
  for (std::size_t axis = 0; axis < mask.shape.size(); ++axis) {
    if (mask.shape[axis] == 1) mask.strides[axis] = 0;
  }
  return mask;
}

namespace detail {

/// What a `borrowed::MaskPlan` holds.
class MaskTiles {
 public:
  /// What one query head of one token sees.
  struct Row {
    /// From its first key to its last.
    Range keys;
    bool has_holes = false;
    /// Whether the mask adds anything but 0 to a key that is seen.
    bool has_biases = false;
    /// A set for each kPageTokens keys, and an empty one after the last.
    const SlotSet* tiles = nullptr;

    /// Among the kPageTokens keys from `first` on.
    [[nodiscard]] SlotSet seen(Index first) const {
      const SlotSet* own = tiles + first / kPageTokens;
      const auto shift = static_cast<unsigned>(first % kPageTokens);
      return shift == 0 ? own[0] : own[0] >> shift | own[1] << (kPageTokens - shift);
    }
  };

  /// Fills in a row's `tiles`, and returns its `has_biases`.
  using Scan = bool (*)(const ConstTensor& mask, Index token, Index head, std::span<SlotSet> tiles);

  MaskTiles(const ConstTensor& mask, Scan scan);
  MaskTiles(const MaskTiles&) = delete;
  MaskTiles& operator=(const MaskTiles&) = delete;
  MaskTiles(MaskTiles&&) = delete;
  MaskTiles& operator=(MaskTiles&&) = delete;
  ~MaskTiles() = default;

  [[nodiscard]] static Index bytes(const ConstTensor& mask);

  [[nodiscard]] const ConstTensor& mask() const { return mask_; }
  /// From the first key that any row sees to the last.
  [[nodiscard]] Range keys() const { return keys_; }

  [[nodiscard]] const Row& row(Index token, Index head) const {
    const auto [tokens, heads, keys] = mask_.shape;
    return rows_[(tokens == 1 ? 0 : token) * heads + (heads == 1 ? 0 : head)];
  }

 private:
  ConstTensor mask_;
  Range keys_;
  std::vector<Row> rows_;
  std::vector<SlotSet> tiles_;
};

}  // namespace detail
}  // namespace sinkwell
