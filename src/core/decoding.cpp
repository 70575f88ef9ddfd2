#include "core/decoding.h"

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <iterator>

#include "core/mixing.h"
#include "core/storage.h"

namespace sinkwell {
namespace {

template <class Item>
Item item_at(const std::byte* row, Index index) {
  Item item;
  std::memcpy(&item, row + index * Index{sizeof item}, sizeof item);
  return item;
}

float from_f16(std::uint32_t bits) {
  const std::uint32_t size = (bits & 0x7fffU) << 13U;
  const bool is_finite = (bits & 0x7c00U) != 0x7c00U;
  // The product moves the exponent's bias from 15 to 127, and normalises a denormal.
  const float value =
      is_finite ? std::bit_cast<float>(size) * 0x1p112F : std::bit_cast<float>(size | 0x7f800000U);
  return (bits & 0x8000U) == 0 ? value : -value;
}

/// A float, or what a code stands for at a scale of 1.
template <Storage S>
float element_at(const std::byte* row, Index index) {
  constexpr Codec kOwn = kCodec<S>;
  if constexpr (kOwn.integer) {
    constexpr unsigned kCodes = 1U << kOwn.bits;
    const unsigned byte = item_at<std::uint8_t>(row, index * kOwn.bits / 8);
    return static_cast<float>((byte >> index * kOwn.bits % 8) % kCodes) * (2.0F / kCodes) - 1;
  } else if constexpr (kOwn.dtype == DType::fp8_e4m3) {
    // As the upper bits of an f16, whose bias is 8 more, a code is its value / 256.
    const unsigned code = item_at<std::uint8_t>(row, index);
    return from_f16((code & 0x80U) << 8U | (code & 0x7fU) << 7U);
  } else if constexpr (kOwn.dtype == DType::f16) {
    return from_f16(item_at<std::uint16_t>(row, index));
  } else if constexpr (kOwn.dtype == DType::bf16) {
    return std::bit_cast<float>(std::uint32_t{item_at<std::uint16_t>(row, index)} << 16U);
  } else {
    static_assert(kOwn.dtype == DType::f32, "each storage type needs its decoding here");
    return item_at<float>(row, index);
  }
}

void hadamard(float* row, Channels channels) {
  for (Index step = 1; step < channels.block; step *= 2) {
    for (Index first = 0; first < channels.count; first += 2 * step) {
      for (Index i = first; i < first + step; ++i) {
        const float other = row[i + step];
        row[i + step] = row[i] - other;
        row[i] += other;
      }
    }
  }
}

template <Storage S>
void decode(const std::byte* row, [[maybe_unused]] const std::byte* scale, std::span<float> to) {
  if constexpr (is_quantised(S)) {
    const Channels channels(S, std::ssize(to));
    std::array<float, kMaxHeadDim> mixed;
    for (Index i = 0; i < channels.count; ++i) mixed[i] = element_at<S>(row, i);
    hadamard(mixed.data(), channels);
    const auto factor = item_at<float>(scale, 0);
    for (std::size_t i = 0; i < to.size(); ++i) to[i] = mixed[i] * kMixingSigns[i] * factor;
  } else {
    for (Index i = 0; i < std::ssize(to); ++i) to[i] = element_at<S>(row, i);
  }
}

template <Storage S>
struct DecoderOf {
  static constexpr auto kValue = &decode<S>;
};

}  // namespace

void decode_head(Storage storage, const std::byte* row, const std::byte* scale,
                 std::span<float> to) {
  by_storage<DecoderOf>(storage)(row, scale, to);
}

void decode_key(const CheckedLayer& layer, const std::byte* row, const std::byte* scale,
                const std::byte* outliers, float* to) {
  decode_head(layer.spec.storage.key, row, scale, std::span(to, layer.spec.head_dim));
  for (int i = 0; i < layer.outliers.words; ++i) {
    const OutlierWord word{item_at<std::uint32_t>(outliers, i)};
    if (word.tag() == 0) continue;
    const float step = word.step(item_at<float>(scale, 0));
    const auto [first, second] = layer.outliers.channels(word.tag());
    to[first] += word.first_count() * step;
    to[second] += word.second_count() * step;
  }
}

}  // namespace sinkwell
