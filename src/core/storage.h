#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

// Including its codec here registers a storage type.
#include "core/codecs/bf16.h"
#include "core/codecs/f16.h"
#include "core/codecs/f32.h"
#include "core/codecs/fp8.h"
#include "core/codecs/int4.h"
#include "core/codecs/int8.h"

// Tables over all the storage types.
namespace sinkwell {

/// `Entry<S>::kValue` for each `S`, in the order of `Storage`. GCC 12 would export it.
template <template <Storage> class Entry>
[[gnu::visibility("hidden")]] inline constexpr auto kByStorage =
    []<std::size_t... I>(std::index_sequence<I...>) {
      return std::array{Entry<static_cast<Storage>(I)>::kValue...};
    }(std::make_index_sequence<kStorageNames.size()>());

/// `Entry<S>::kValue` for the `S` that is known only at run time.
template <template <Storage> class Entry>
constexpr const auto& by_storage(Storage storage) {
  return kByStorage<Entry>[static_cast<std::size_t>(storage)];
}

template <Storage S>
struct CodecOf {
  static constexpr Codec kValue = kCodec<S>;
};

static_assert(std::ranges::equal(kByStorage<CodecOf>, kStorageNames, {}, &Codec::name),
              "each storage type needs a codec of its name, included above");

constexpr const Codec& codec_of(Storage storage) { return by_storage<CodecOf>(storage); }
constexpr bool is_quantised(Storage storage) { return codec_of(storage).quantised; }
constexpr Index element_bits(Storage storage) { return codec_of(storage).bits; }

}  // namespace sinkwell
