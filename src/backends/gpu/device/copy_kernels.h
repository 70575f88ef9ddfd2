#pragma once

#include "backends/gpu/copies.h"
#include "backends/gpu/device/elements.h"
#include "backends/gpu/patches.h"

namespace sinkwell::gpu {

/// One side of every head, in `Unit`s that divide a row.
template <class Unit>
SINKWELL_DEVICE void copy_rows(const Copy& copy, const Panel& panel, Index first) {
  constexpr int kBytes = sizeof(Unit);
  const auto per_row = static_cast<unsigned>(panel.row_bytes / kBytes);
  const unsigned rows = copy.format.kv_heads * copy.tokens;
  for (unsigned row = thread_index() / kWarp; row < rows; row += kCopyThreads / kWarp) {
    const Index head = first + row / copy.tokens * copy.format.head_bytes();
    const int from = copy.from_slot + static_cast<int>(row % copy.tokens);
    const int to = copy.to_slot + static_cast<int>(row % copy.tokens);
    for (unsigned i = lane_index(); i < per_row; i += kWarp) {
      const int byte = static_cast<int>(i) * kBytes;
      *reinterpret_cast<Unit*>(copy.to + head + panel.offset(to, byte)) =
          *reinterpret_cast<const Unit*>(copy.from + head + panel.offset(from, byte));
    }
    if (const int note = lane_index(); note < panel.notes) {
      *reinterpret_cast<std::uint32_t*>(copy.to + head + panel.note_offset(note, to)) =
          *reinterpret_cast<const std::uint32_t*>(copy.from + head + panel.note_offset(note, from));
    }
  }
}

SINKWELL_DEVICE void copy_side(const Copy& copy, const Panel& panel, Index first) {
  if (panel.row_bytes % kChunkBytes == 0) {
    copy_rows<Chunk>(copy, panel, first);
  } else {
    copy_rows<std::uint16_t>(copy, panel, first);
  }
}

/// A block makes the copies of one run, in order.
SINKWELL_KERNEL(kCopyThreads) static void copy_kernel(SINKWELL_PARAMETER(Copies) copies) {
  for (int i = 0; i < copies.count; ++i) {
    const Copy& copy = copies.list[i];
    if (copy.run != block_index().x) continue;
    copy_side(copy, copy.format.keys, 0);
    copy_side(copy, copy.format.values, copy.format.keys.bytes());
    sync_block();
  }
}

template <int Room>
SINKWELL_KERNEL(kPatchThreads)
void patch_kernel(SINKWELL_PARAMETER(Patches<Room>) patches) {
  const Index i = Index{block_index().x} * kPatchThreads + thread_index();
  if (i < patches.count) *patches.list[i].to = patches.list[i].word;
}

}  // namespace sinkwell::gpu
