#pragma once

#include <iterator>
#include <numeric>

#include "model.h"

// Layers and texts for tests of the prefix index.
namespace sinkwell::test {

// 64 tokens x (16 + 16) channels x 4 bytes.
inline constexpr Index kPage = 8192;

inline Layer full() { return {.kv_heads = 1, .head_dim = 16, .storage = Storage::f32}; }

inline Layer windowed(Index window, Index sink_tokens = 0) {
  Layer layer = full();
  layer.window = window;
  layer.sink_tokens = sink_tokens;
  return layer;
}

/// `length` tokens that count up from `first`.
inline Text counting(Index length, Index first = 0) {
  Text text(length);
  std::iota(text.begin(), text.end(), first);
  return text;
}

/// A text that has `common` tokens in common with `counting`.
inline Text leaving_at(Index common) {
  Text text = counting(common);
  text.resize(common + 5, -1);
  return text;
}

/// In one step. Returns the mean position that the last token sees.
inline float grow(Cache& cache, Sequence& sequence, Index length, Index layers = 1) {
  const Tokens tokens = probe_tokens(full(), sequence.length(), length - sequence.length());
  return feed(cache, sequence, tokens, kMaxLength, {}, layers).back().out[0];
}

inline void remember(Cache& cache, PrefixIndex& index, const Text& text) {
  Sequence sequence = cache.new_sequence();
  grow(cache, sequence, std::ssize(text));
  index.insert(sequence, text);
}

}  // namespace sinkwell::test
