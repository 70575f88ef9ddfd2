#include "core/mask_tiles.h"

#include <bit>

namespace sinkwell::detail {
namespace {

Index tiles_per_row(const ConstTensor& mask) { return ceil_div(mask.shape[2], kPageTokens) + 1; }

}  // namespace

Index MaskTiles::bytes(const ConstTensor& mask) {
  return mask.shape[0] * mask.shape[1] *
         (Index{sizeof(Row)} + tiles_per_row(mask) * Index{sizeof(SlotSet)});
}

MaskTiles::MaskTiles(const ConstTensor& mask, Scan scan)
    : mask_(mask),
      rows_(mask.shape[0] * mask.shape[1]),
      tiles_(rows_.size() * tiles_per_row(mask)) {
  const Index count = tiles_per_row(mask);
  for (Index i = 0; Row& row : rows_) {
    const std::span tiles = std::span(tiles_).subspan(i * count, count);
    row.tiles = tiles.data();
    row.has_biases = scan(mask, i / mask.shape[1], i % mask.shape[1], tiles);
    Index seen = 0;
    for (Index tile = 0; tile < count; ++tile) {
      seen += std::popcount(tiles[tile]);
      row.keys = hull(row.keys, hull(tiles[tile]).shifted(tile * kPageTokens));
    }
    row.has_holes = seen < row.keys.size();
    keys_ = hull(keys_, row.keys);
    ++i;
  }
}

}  // namespace sinkwell::detail
