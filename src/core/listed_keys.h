#pragma once

#include <algorithm>
#include <span>

#include "core/layer.h"
#include "core/range.h"
#include "core/rule.h"
#include "sinkwell/tensor.h"

// Keys that are named by a list of blocks: the caller's for `select`, or those that recall chooses.
namespace sinkwell {

struct Selection {
  /// [tokens, kv_heads or 1, ids]
  Integers<3> ids;
  Index block;

  [[nodiscard]] Index id(Index token, Index head, Index place) const {
    const Index at = token * ids.strides[0] + head * ids.strides[1] + place * ids.strides[2];
    return ids.is_int64 ? static_cast<const std::int64_t*>(ids.data)[at]
                        : static_cast<const std::int32_t*>(ids.data)[at];
  }

  /// Writes one list's ids in rising order, without repeats or padding, and returns their end.
  Index* put_in_order(Index token, Index head, Index* first) const {
    Index* end = first;
    for (Index place = 0; place < ids.shape[2]; ++place) {
      if (const Index own = id(token, head, place); own >= 0) *end++ = own;
    }
    if (!std::is_sorted(first, end)) std::sort(first, end);
    return std::unique(first, end);
  }
};

/// The keys that one query's list can name. Block i starts at origin + i * block.
struct Listable {
  static Listable selected(const Rule& rule, Index position, Index block) {
    return {0, block, rule.sink_keys(position), rule.recent_keys(position)};
  }

  /// Those between the sink tokens and the window.
  static Listable recalled(const Rule& rule, Index position) {
    const Index first = rule.sink_tokens();
    return {first, kRecallBlock, {}, {first, rule.recent_keys(position).begin}};
  }

  [[nodiscard]] Range keys_of(Index id) const {
    return Range{0, block}.shifted(origin + id * block);
  }

  Index origin;
  Index block;
  Range sink_keys;
  Range other_keys;
};

/// Where the query at `position` stands, for RoPE and ALiBi, as seen from the recalled block that
/// starts at `first_key`. Streaming positions put every such block just behind the window.
inline Index position_for_recalled(const Layer& layer, Index position, Index first_key) {
  if (!layer.streaming) return position;
  return std::min(position, first_key + kRecallBlock - 1 + layer.window.value_or(0));
}

/// Walks through the keys of a sorted list without repeats, in order of position.
class ListedKeys {
 public:
  ListedKeys(const Listable& listable, std::span<const Index> ids)
      : listable_(listable), ids_(ids) {}

  /// The next keys that follow each other in one block, or none at the end.
  [[nodiscard]] Range peek() {
    for (; !ids_.empty(); ids_ = ids_.subspan(1)) {
      const Range block = listable_.keys_of(ids_.front());
      for (const Range seen : {listable_.sink_keys, listable_.other_keys}) {
        const Range keys = intersect(seen, {std::max(block.begin, next_), block.end});
        if (!keys.empty()) return keys;
      }
    }
    return {};
  }

  /// Up to so many of those.
  Range take(Index most) {
    const Range keys = peek();
    next_ = keys.begin + std::min(most, keys.size());
    return {keys.begin, next_};
  }

  void skip(Index count) {
    while (count > 0 && !ids_.empty()) count -= take(count).size();
  }

 private:
  Listable listable_;
  std::span<const Index> ids_;
  Index next_ = 0;
};

}  // namespace sinkwell
