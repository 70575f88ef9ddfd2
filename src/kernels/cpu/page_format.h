#pragma once

#include <cstddef>

#include "core/grid.h"
#include "core/layer.h"
#include "core/range.h"

namespace sinkwell::cpu {

inline constexpr Index kCacheLine = 64;
/// Columns in a strip: one AVX-512 vector of sums.
inline constexpr Index kStrip = 16;

constexpr Index element_bytes(Storage storage) { return storage == Storage::f32 ? 4 : 2; }

/// How many rows are interleaved in each column. The bf16 dot instruction wants pairs, and other
/// processors widen a pair with a shift and a mask.
constexpr Index rows_per_group(Storage storage) { return storage == Storage::bf16 ? 2 : 1; }

/// The right-hand matrix of a product, [rows, columns], laid out as
/// [strip][group of rows][column in strip][row in group]. A product reads each strip from start to
/// end, and needs no horizontal sum.
class Panel {
 public:
  constexpr Panel(Storage storage, Index rows, Index columns)
      : storage_(storage),
        rows_(round_up(rows, rows_per_group(storage))),
        strips_(ceil_div(columns, kStrip)) {}

  [[nodiscard]] constexpr Storage storage() const { return storage_; }
  /// Rounded up to whole groups.
  [[nodiscard]] constexpr Index rows() const { return rows_; }
  [[nodiscard]] constexpr Index strips() const { return strips_; }
  [[nodiscard]] constexpr Index row_bytes() const { return kStrip * element_bytes(storage_); }
  [[nodiscard]] constexpr Index strip_bytes() const { return rows_ * row_bytes(); }
  [[nodiscard]] constexpr Index bytes() const { return strips_ * strip_bytes(); }

  /// The byte offset of an element.
  [[nodiscard]] constexpr Index offset(Index row, Index column) const {
    const Index group = rows_per_group(storage_);
    return column / kStrip * strip_bytes() + (row - row % group) * row_bytes() +
           (column % kStrip * group + row % group) * element_bytes(storage_);
  }

 private:
  Storage storage_;
  Index rows_;
  Index strips_;
};

/// A page holds, for each KV head, keys as [channel, token] and then values as [token, channel].
/// The format is the same for every instruction set.
struct PageFormat {
  explicit PageFormat(const Layer& layer)
      : keys(layer.storage.key, layer.head_dim, kPageTokens),
        values(layer.storage.value, kPageTokens, value_dim(layer)),
        head_bytes(keys.bytes() + (layer.values_in_keys ? 0 : values.bytes())),
        bytes(layer.kv_heads * head_bytes) {}

  [[nodiscard]] Index keys_offset(Index head) const { return head * head_bytes; }
  [[nodiscard]] Index values_offset(Index head) const { return keys_offset(head) + keys.bytes(); }

  /// Copies one token's stored bytes between two heads' parts of pages.
  void copy_token(const std::byte* from, Index from_slot, std::byte* to, Index to_slot) const;

  Panel keys;
  /// With values in keys this panel is not in the page, but made in scratch a tile at a time.
  Panel values;
  Index head_bytes;
  Index bytes;
};

}  // namespace sinkwell::cpu
