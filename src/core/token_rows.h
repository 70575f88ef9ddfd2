#pragma once

#include <array>
#include <cstddef>

#include "core/layer.h"
#include "core/range.h"
#include "core/storage.h"

// Stored tokens outside their pages. This is the layout of saved files, and so can never change.
namespace sinkwell {

/// One head of one token, channel after channel. Codes that share a byte fill it from its low end.
constexpr Index head_row_bytes(Storage storage, Index dim) {
  const Codec& codec = codec_of(storage);
  return round_up(dim, codec.block) * codec.bits / 8;
}

inline constexpr std::size_t kTokenParts = 5;

/// Something for each of the arrays that a layer's tokens consist of.
template <class Item>
struct TokenParts {
  Item keys{};
  Item key_scales{};
  Item values{};
  Item value_scales{};
  Item key_outliers{};

  [[nodiscard]] std::array<Item, kTokenParts> all() const {
    return {keys, key_scales, values, value_scales, key_outliers};
  }
};

/// What one token takes in each array: 0 in those that the layer does not have.
inline TokenParts<Index> token_bytes(const Layer& layer) {
  const auto [key, value] = layer.storage;
  const Index value_heads = layer.values_in_keys ? 0 : layer.kv_heads;
  return {.keys = layer.kv_heads * head_row_bytes(key, layer.head_dim),
          .key_scales = is_quantised(key) ? layer.kv_heads * Index{sizeof(float)} : 0,
          .values = value_heads * head_row_bytes(value, value_dim(layer)),
          .value_scales = is_quantised(value) ? value_heads * Index{sizeof(float)} : 0,
          .key_outliers = layer.kv_heads * outlier_words(layer) * Index{sizeof(OutlierWord)}};
}

/// A run of tokens in host memory: arrays of [token][head], without gaps and at any alignment.
/// Tokens that are imported without `key_outliers` have none.
using TokenRows = TokenParts<std::byte*>;

}  // namespace sinkwell
