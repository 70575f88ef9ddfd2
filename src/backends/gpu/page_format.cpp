#include "backends/gpu/page_format.h"

#include <algorithm>

#include "core/mixing.h"

namespace sinkwell::gpu {
namespace {

Panel panel_of(Storage storage, Index dim, int outliers = 0) {
  const Index bytes = head_row_bytes(storage, dim);
  return {static_cast<std::int16_t>(bytes),
          static_cast<std::uint8_t>(is_quantised(storage) ? 1 + outliers : 0),
          element_bits(storage) == 16 && bytes % kLineBytes == 0};
}

Side side_of(const PageFormat& format, const Panel& panel, Storage storage, Index dim) {
  const Channels channels(storage, dim);
  return {.page_stride = 1,
          .token_stride = panel.swizzled ? kLineBytes : panel.row_bytes,
          .head_stride = format.head_bytes(),
          .scales_offset = panel.notes > 0 ? panel.scales_offset() : 0,
          .dim = static_cast<int>(dim),
          .channels = static_cast<int>(channels.count),
          .mixed = static_cast<int>(channels.block),
          .dtype = codec_of(storage).dtype.value_or(DType::f32),
          .swizzled = panel.swizzled,
          .in_chunks = panel.notes > 0 || panel.row_bytes % kChunkBytes == 0};
}

/// Calls `move(in the page, in the rows, bytes)` for each run of bytes that they have in common.
template <class Move>
void for_each_run(const Layer& layer, std::byte* page, Range slots, const TokenRows& rows,
                  const Move& move) {
  constexpr int kScale = sizeof(float);
  const PageFormat format = format_of(layer);
  const auto each = [&](const Panel& panel, std::byte* first, std::byte* row, std::byte* scale,
                        std::byte* outlier) {
    const int run = panel.swizzled ? kChunkBytes : panel.row_bytes;
    for (int slot = static_cast<int>(slots.begin); slot < slots.end; ++slot) {
      for (Index head = 0; head < layer.kv_heads; ++head) {
        std::byte* own = first + head * format.head_bytes();
        for (int byte = 0; byte < panel.row_bytes; byte += run, row += run) {
          move(own + panel.offset(slot, byte), row, run);
        }
        for (int note = 0; note < int{panel.notes} && (note == 0 || outlier != nullptr); ++note) {
          std::byte*& next = note == 0 ? scale : outlier;
          move(own + panel.note_offset(note, slot), next, kScale);
          next += kScale;
        }
      }
    }
  };
  each(format.keys, page, rows.keys, rows.key_scales, rows.key_outliers);
  each(format.values, page + format.keys.bytes(), rows.values, rows.value_scales, nullptr);
}

}  // namespace

PageFormat format_of(const Layer& layer) {
  return {static_cast<std::int32_t>(layer.kv_heads),
          panel_of(layer.storage.key, layer.head_dim, outlier_words(layer)),
          layer.values_in_keys ? Panel{} : panel_of(layer.storage.value, value_dim(layer))};
}

Side keys_of(const Layer& layer) {
  const PageFormat format = format_of(layer);
  return side_of(format, format.keys, layer.storage.key, layer.head_dim);
}

Side values_of(const Layer& layer) {
  const Index dim = value_dim(layer);
  if (layer.values_in_keys) {
    Side side = keys_of(layer);
    side.dim = static_cast<int>(dim);
    side.channels = static_cast<int>(round_up(dim, side.mixed));
    return side;
  }
  const PageFormat format = format_of(layer);
  Side side = side_of(format, format.values, layer.storage.value, dim);
  side.base = format.keys.bytes();
  return side;
}

void page_to_rows(const Layer& layer, std::byte* page, Range slots, const TokenRows& to) {
  for_each_run(layer, page, slots, to,
               [](std::byte* own, std::byte* row, int bytes) { std::copy_n(own, bytes, row); });
}

void rows_to_page(const Layer& layer, const TokenRows& from, std::byte* page, Range slots) {
  for_each_run(layer, page, slots, from,
               [](std::byte* own, std::byte* row, int bytes) { std::copy_n(row, bytes, own); });
}

}  // namespace sinkwell::gpu
