#pragma once

#include <array>
#include <cstddef>
#include <utility>

#include "core/range.h"
#include "sinkwell/layer.h"

// What the storage types are, on any device.
namespace sinkwell {

/// A quantised head of a token is codes and one float32 scale.
constexpr bool is_quantised(Storage storage) { return storage > Storage::bf16; }

constexpr Index element_bits(Storage storage) {
  switch (storage) {
    case Storage::f32:
      return 32;
    case Storage::f16:
    case Storage::bf16:
      return 16;
    case Storage::fp8:
    case Storage::int8:
      return 8;
    case Storage::int4:
      return 4;
  }
  return 0;
}

/// `Entry<S>::kValue` for the `S` that is known only at run time.
template <template <Storage> class Entry>
const auto& by_storage(Storage storage) {
  static constexpr auto kTable = []<std::size_t... I>(std::index_sequence<I...>) {
    return std::array{Entry<static_cast<Storage>(I)>::kValue...};
  }(std::make_index_sequence<kStorageNames.size()>());
  return kTable[static_cast<std::size_t>(storage)];
}

}  // namespace sinkwell
