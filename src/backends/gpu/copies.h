#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/gpu/page_format.h"

namespace sinkwell::gpu {

/// Some tokens, from one page to another or within one.
struct Copy {
  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  PageFormat format = {};
  std::uint8_t from_slot = 0;
  std::uint8_t to_slot = 0;
  std::uint8_t tokens = 0;
  /// Copies of one run are made in order, and different runs at the same time.
  std::uint8_t run = 0;
};

/// The copies of one launch. They fit in 4 KiB of parameters.
struct Copies {
  static constexpr int kRoom = 120;

  std::array<Copy, kRoom> list = {};
  int count = 0;
  int runs = 0;

  void clear() { count = runs = 0; }

  /// Puts it after every copy that it depends on. False if there is no room, or no such place.
  bool add(Copy copy) {
    if (count == kRoom) return false;
    int run = runs;
    for (int i = 0; i < count; ++i) {
      const Copy& earlier = list[i];
      if (earlier.to != copy.from && earlier.to != copy.to && earlier.from != copy.to) continue;
      const int its_run = earlier.run;
      if (run != runs && run != its_run) return false;
      run = its_run;
    }
    if (run == runs) ++runs;
    copy.run = static_cast<std::uint8_t>(run);
    list[count++] = copy;
    return true;
  }
};

}  // namespace sinkwell::gpu
