#pragma once

#include "backends/cuda/copies.h"
#include "backends/cuda/device/elements.h"

namespace sinkwell::cuda {

inline constexpr int kCopyThreads = 512;

SINKWELL_DEVICE void copy_part(const Copy& copy) {
  const PageFormat& format = copy.format;
  const auto chunks = static_cast<int>(copy.tokens * format.token_bytes() / sizeof(Chunk));
  const auto panels = static_cast<int>(format.panels());
  for (int i = thread_index(); i < panels * chunks; i += kCopyThreads) {
    const Index offset = i / chunks * format.panel_bytes() + i % chunks * Index{sizeof(Chunk)};
    *reinterpret_cast<Chunk*>(copy.to + offset + copy.to_slot * format.token_bytes()) =
        *reinterpret_cast<const Chunk*>(copy.from + offset + copy.from_slot * format.token_bytes());
  }
  if (format.scales_offset() == 0) return;
  for (int i = thread_index(); i < panels * copy.tokens; i += kCopyThreads) {
    const Index offset = i / copy.tokens * format.panel_bytes() + format.scales_offset();
    reinterpret_cast<float*>(copy.to + offset)[copy.to_slot + i % copy.tokens] =
        reinterpret_cast<const float*>(copy.from + offset)[copy.from_slot + i % copy.tokens];
  }
}

/// A block makes the copies of one run, in order.
SINKWELL_KERNEL(kCopyThreads) static void copy_kernel(SINKWELL_PARAMETER(Copies) copies) {
  for (int i = 0; i < copies.count; ++i) {
    if (copies.list[i].run != block_index().x) continue;
    copy_part(copies.list[i]);
    sync_block();
  }
}

/// Host memory that travels as a kernel's parameter.
template <int Words>
struct Parcel {
  std::uint64_t* to;
  Index count;
  std::uint64_t words[Words];
};

template <int Words>
SINKWELL_KERNEL(kWarp)
void upload_kernel(SINKWELL_PARAMETER(Parcel<Words>) parcel) {
  const Index i = Index{block_index().x} * kWarp + thread_index();
  if (i < parcel.count) parcel.to[i] = parcel.words[i];
}

}  // namespace sinkwell::cuda
