#pragma once

#include <algorithm>

#include "core/range.h"
#include "sinkwell/layer.h"

namespace sinkwell {

/// Which keys a query sees. Every mask, tile range and eviction is derived from this class.
class Rule {
 public:
  explicit Rule(const Layer& layer)
      : sink_tokens_(layer.sink_tokens),
        window_(layer.window.value_or(kMaxLength)),
        chunk_(layer.chunk.value_or(0)),
        streaming_(layer.streaming) {}

  [[nodiscard]] Index sink_tokens() const { return sink_tokens_; }

  /// The most keys that a query sees beside the sink tokens.
  [[nodiscard]] Index reach() const { return chunk_ > 0 ? chunk_ : window_; }

  /// The sink tokens that the query at `position` sees.
  [[nodiscard]] Range sink_keys(Index position) const {
    return {0, std::min(sink_tokens_, position + 1)};
  }

  /// The other keys that it sees. Neither end ever moves back as `position` grows.
  [[nodiscard]] Range recent_keys(Index position) const {
    const Index first = chunk_ > 0 ? round_down(position, chunk_) : position + 1 - window_;
    return {std::max(sink_tokens_, first), position + 1};
  }

  [[nodiscard]] bool is_sink(Index key) const { return key < sink_tokens_; }

  /// Whichever of the two runs above could hold `key`.
  [[nodiscard]] Range keys_around(Index position, Index key) const {
    return is_sink(key) ? sink_keys(position) : recent_keys(position);
  }

  [[nodiscard]] bool sees(Index position, Index key) const {
    return !intersect(keys_around(position, key), {key, key + 1}).empty();
  }

  /// Where the query stands, for RoPE and ALiBi, as seen from `key`. Streaming positions close the
  /// gap between the sink tokens and the window; distances inside the window are right as they are.
  [[nodiscard]] Index apparent_position(Index position, Index key) const {
    return streaming_ && is_sink(key) ? std::min(position, sink_tokens_ + window_ - 1) : position;
  }

 private:
  Index sink_tokens_;
  Index window_;
  Index chunk_;
  bool streaming_;
};

}  // namespace sinkwell
