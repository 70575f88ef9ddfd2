#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/gpu/side.h"
#include "core/token_rows.h"
#include "sinkwell/layer.h"

namespace sinkwell::gpu {

/// One head's keys or values in a page: the tokens' rows as a saved file has them, and then their
/// notes. Rows of 16-bit elements that fill whole lines are cut into swizzled slabs, which is how
/// the kernels want them in shared memory.
struct Panel {
  /// 0 for values that are in the keys.
  std::int16_t row_bytes = 0;
  /// How many runs of 32 bits for each token follow: its scale, and then a key's outliers.
  std::uint8_t notes = 0;
  bool swizzled = false;

  [[nodiscard]] constexpr int scales_offset() const { return int{kPageTokens} * row_bytes; }
  [[nodiscard]] constexpr int note_offset(int note, int slot) const {
    return scales_offset() + (note * int{kPageTokens} + slot) * int{sizeof(float)};
  }
  [[nodiscard]] constexpr int bytes() const { return note_offset(notes, 0); }
  /// Of a byte of a token's row.
  [[nodiscard]] constexpr int offset(int slot, int byte) const {
    if (!swizzled) return slot * row_bytes + byte;
    return byte / kLineBytes * kSlabBytes + slot * kLineBytes +
           (byte % kLineBytes ^ slot % kLineChunks * kChunkBytes);
  }
};

/// A page holds, for each KV head, a panel of keys and then one of values.
struct PageFormat {
  std::int32_t kv_heads = 0;
  Panel keys = {};
  Panel values = {};

  [[nodiscard]] constexpr Index head_bytes() const { return keys.bytes() + values.bytes(); }
  [[nodiscard]] constexpr Index bytes() const { return kv_heads * head_bytes(); }
};

PageFormat format_of(const Layer& layer);
Side keys_of(const Layer& layer);
Side values_of(const Layer& layer);

/// These move some slots between a page in the host's memory and the rows of a saved file.
void page_to_rows(const Layer& layer, std::byte* page, Range slots, const TokenRows& to);
void rows_to_page(const Layer& layer, const TokenRows& from, std::byte* page, Range slots);

}  // namespace sinkwell::gpu
