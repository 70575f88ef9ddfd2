#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "sinkwell/sinkwell.h"

namespace sinkwell::test {

using Index = std::int64_t;

/// One token's inputs to one layer, each [heads, dim].
struct Token {
  std::vector<float> query;
  std::vector<float> key;
  std::vector<float> value;
  /// [select_heads, ids]
  std::vector<Index> select = {};
};
using Tokens = std::vector<Token>;

/// One token's results: [heads, value_dim] and [heads].
template <class Number>
struct Result {
  std::vector<Number> out;
  std::vector<Number> lse;
};
using Results = std::vector<Result<float>>;

/// The per-call options. Empty vectors are not given.
struct Options {
  std::optional<double> scale = std::nullopt;
  std::optional<double> softcap = std::nullopt;
  std::vector<float> sinks = {};
  std::vector<float> slopes = {};
  /// False keeps the layer causal.
  bool spans = true;
  /// Unless 0, the tokens select keys.
  Index select_heads = 0;
  Index select_block = 1;
};

inline Index value_size(const Layer& layer) { return layer.value_dim.value_or(layer.head_dim); }

}  // namespace sinkwell::test
