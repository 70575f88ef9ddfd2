#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/gpu/runtime.h"
#include "backends/gpu/shapes.h"

// Words go to the device as a kernel's parameter, which is read at once and never waits for the
// stream. A memcpy would need pinned memory for that, which could not be used again until the
// device had caught up.
namespace sinkwell::gpu {

using Word = std::uint64_t;
inline constexpr Index kWordBytes = sizeof(Word);

struct Patch {
  Word* to;
  Word word;
};

template <int Room>
struct Patches {
  Index count;
  std::array<Patch, Room> list;
};

/// A launch can carry 32,764 bytes, and costs less with no more than 4,096.
inline constexpr int kFewPatches = 250;
inline constexpr int kManyPatches = 2000;

/// Queues `patch(i)` for each i below `count`. Two that have one address must have one word.
template <class Source>
void send_patches(const Runtime& runtime, Index count, const Source& patch, Stream stream) {
  const auto send = [&]<int Room>(Kernel kernel, Index first) {
    Patches<Room> parcel{std::min<Index>(count - first, Room), {}};
    for (Index i = 0; i < parcel.count; ++i) parcel.list[i] = patch(first + i);
    runtime.launch(kernel, {ceil_div(parcel.count, kPatchThreads), 1, kPatchThreads}, stream,
                   &parcel);
  };
  for (Index first = 0; first < count; first += kManyPatches) {
    if (count - first <= kFewPatches) {
      send.template operator()<kFewPatches>(Kernel::few_patches, first);
    } else {
      send.template operator()<kManyPatches>(Kernel::many_patches, first);
    }
  }
}

}  // namespace sinkwell::gpu
