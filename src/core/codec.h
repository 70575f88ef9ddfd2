#pragma once

#include <optional>
#include <string_view>

#include "core/range.h"
#include "sinkwell/layer.h"
#include "sinkwell/tensor.h"

namespace sinkwell {

/// What a storage type is, on any device. Sizes, saved files and the layout of pages follow from
/// it, and a back end picks its kernels by it.
struct Codec {
  /// As in `kStorageNames`.
  std::string_view name;
  /// Of one element: a power of two, up to 32.
  Index bits = 0;
  /// Whether a head of a token is mixed, and then held as codes and one float32 scale.
  bool quantised = false;
  /// A head is padded to a multiple of so many channels.
  Index block = 1;
  /// Whether the codes are evenly spaced: c stands for (c / 2^(bits - 1) - 1) * scale.
  bool integer = false;
  /// Whether encoding may clip a head's largest elements, where finer steps leave less error.
  bool clips = false;
  /// A key's largest pairs of channels are kept apart if they have more than this share of its
  /// squared length. See outliers.h.
  float least_outlier_share = 0;
  /// What an element becomes for a product, exactly: f32, bf16 or int8.
  Storage decodes_to = Storage::f32;
  /// The type of a caller's tensor whose elements or codes are the same numbers, if there is one.
  std::optional<DType> dtype = std::nullopt;
  /// The safetensors type of its rows in a saved file. Codes of under 8 bits share a byte.
  std::string_view file_type;
};

/// Each file in codecs/ defines one.
template <Storage S>
inline constexpr Codec kCodec{};

}  // namespace sinkwell
