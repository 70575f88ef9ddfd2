#pragma once

#include <algorithm>
#include <optional>

#include "core/range.h"
#include "sinkwell/layer.h"

namespace sinkwell {

/// Which keys a query sees. Every mask, tile range and eviction is derived from this class.
/// Being constexpr, it and the grid also run in CUDA kernels.
class Rule {
 public:
  /// A query sees up to `ahead` later keys. What is not given sets no limit.
  constexpr Rule(Index sink_tokens, std::optional<Index> window, std::optional<Index> chunk,
                 std::optional<Index> ahead, bool streaming = false)
      : sink_tokens_(sink_tokens),
        window_(window.value_or(kMaxLength)),
        chunk_(chunk.value_or(0)),
        ahead_(ahead.value_or(2 * kMaxLength)),
        streaming_(streaming) {}

  explicit Rule(const Layer& layer)
      : Rule(layer.sink_tokens, layer.window, layer.chunk, 0, layer.streaming) {}

  /// The same rule for a sequence that has only these keys beside its sink tokens, wherever its
  /// queries stand.
  [[nodiscard]] constexpr Rule with_keys(Range keys) const {
    Rule rule = *this;
    rule.keys_ = keys;
    return rule;
  }

  /// The same rule for the queries of a span that ends at `end`. They also see its later keys, and
  /// what they see behind them stays as it is. An end of 0 is no span.
  [[nodiscard]] constexpr Rule in_span(Index end) const {
    Rule rule = *this;
    rule.span_end_ = end;
    return rule;
  }

  [[nodiscard]] constexpr Index sink_tokens() const { return sink_tokens_; }

  /// The most keys that a layer's query sees beside the sink tokens, outside a span.
  [[nodiscard]] constexpr Index reach() const { return chunk_ > 0 ? chunk_ : window_; }
  /// Whether keys ever go out of sight.
  [[nodiscard]] constexpr bool forgets() const { return reach() < kMaxLength; }

  /// The sink tokens that the query at `position` sees.
  [[nodiscard]] constexpr Range sink_keys(Index position) const {
    return {0, std::min(sink_tokens_, end_of_keys(position))};
  }

  /// The other keys that it sees. Neither end ever moves back as `position` grows.
  [[nodiscard]] constexpr Range recent_keys(Index position) const {
    const Range keys{std::max({sink_tokens_, keys_.begin, position + 1 - window_}),
                     end_of_keys(position)};
    if (chunk_ == 0) return keys;
    // Before position 0, a chunk has no keys.
    const Index first = position < 0 ? -chunk_ : round_down(position, chunk_);
    return intersect(keys, {first, std::max(first + chunk_, span_end_)});
  }

  [[nodiscard]] constexpr bool is_sink(Index key) const { return key < sink_tokens_; }

  /// Whichever of the two runs above could hold `key`.
  [[nodiscard]] constexpr Range keys_around(Index position, Index key) const {
    return is_sink(key) ? sink_keys(position) : recent_keys(position);
  }

  [[nodiscard]] constexpr bool sees(Index position, Index key) const {
    return !intersect(keys_around(position, key), {key, key + 1}).empty();
  }

  /// The last position up to `position` whose query does not see the key before its own, or 0.
  [[nodiscard]] constexpr Index last_break(Index position) const {
    if (is_sink(position)) return 0;
    return reach() == 1 ? position : (chunk_ == 0 ? 0 : round_down(position, chunk_));
  }

  /// Where the query stands, for RoPE and ALiBi, as seen from `key`. Streaming positions close the
  /// gap between the sink tokens and the window; distances inside the window are right as they are.
  [[nodiscard]] constexpr Index apparent_position(Index position, Index key) const {
    return streaming_ && is_sink(key) ? std::min(position, sink_tokens_ + window_ - 1) : position;
  }

 private:
  [[nodiscard]] constexpr Index end_of_keys(Index position) const {
    return std::max(std::min(position + 1 + ahead_, keys_.end), span_end_);
  }

  Index sink_tokens_;
  Index window_;
  Index chunk_;
  Index ahead_;
  Range keys_{0, 2 * kMaxLength};
  Index span_end_ = 0;
  bool streaming_;
};

}  // namespace sinkwell
