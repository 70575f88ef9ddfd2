#include "kernels/cpu/page_format.h"

#include <cstring>

namespace sinkwell::cpu {
namespace {

/// Copies `count` pieces of 2 or 4 bytes that lie `stride` apart.
void copy_pieces(const std::byte* from, std::byte* to, Index size, Index stride, Index count) {
  for (Index at = 0; at < count * stride; at += stride) {
    if (size == 2) {
      std::memcpy(to + at, from + at, 2);
    } else {
      std::memcpy(to + at, from + at, 4);
    }
  }
}

}  // namespace

void PageFormat::copy_token(const std::byte* from, Index from_slot, std::byte* to,
                            Index to_slot) const {
  const Index group = rows_per_group(keys.storage());
  copy_pieces(from + keys.offset(0, from_slot), to + keys.offset(0, to_slot),
              group * element_bytes(keys.storage()), group * keys.row_bytes(), keys.rows() / group);
  if (head_bytes == keys.bytes()) return;
  for (Index channel = 0; channel < values.strips() * kStrip; channel += kStrip) {
    copy_pieces(from + keys.bytes() + values.offset(from_slot, channel),
                to + keys.bytes() + values.offset(to_slot, channel),
                element_bytes(values.storage()), values.offset(0, 1), kStrip);
  }
}

}  // namespace sinkwell::cpu
