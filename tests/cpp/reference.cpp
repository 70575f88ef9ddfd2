#include "reference.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>

namespace sinkwell::test {
namespace {

std::vector<Index> visible_keys(const Layer& layer, Index p, std::span<const TokenSpan> spans) {
  std::vector<Index> keys;
  for (Index j = 0; j <= p; ++j) {
    const bool near =
        layer.chunk ? p / *layer.chunk == j / *layer.chunk : !layer.window || p - j < *layer.window;
    if (j < layer.sink_tokens || near) keys.push_back(j);
  }
  for (const TokenSpan span : spans) {
    for (Index j = p + 1; span.begin <= p && j < span.end; ++j) keys.push_back(j);
  }
  return keys;
}

/// A key, and where it stands if the query stands at its own position.
struct Seen {
  Index key;
  Index place;
};

std::vector<Seen> seen_keys(const Layer& layer, const Options& options, const Tokens& history,
                            Index p, Index kv_head, std::span<const TokenSpan> spans) {
  const std::vector<Index> keys = visible_keys(layer, p, spans);
  const Index own = std::ranges::find(keys, p) - keys.begin();
  std::span<const Index> ids = history[p].select;
  if (const Index heads = options.select_heads; heads > 0) {
    ids = ids.subspan(kv_head % heads * (ids.size() / heads), ids.size() / heads);
  }
  std::vector<Seen> seen;
  for (Index i = 0; i < std::ssize(keys); ++i) {
    if (options.select_heads > 0 && std::ranges::count(ids, keys[i] / options.select_block) == 0) {
      continue;
    }
    seen.push_back({keys[i], layer.streaming ? p - own + i : keys[i]});
  }
  for (Index j = layer.sink_tokens; layer.recall && j <= p - layer.window.value_or(0); ++j) {
    // The last key of its block is as far away as the first that the window lacks, or nearer.
    const Index behind = layer.window.value_or(0) + 15 - (j - layer.sink_tokens) % 16;
    seen.push_back({j, layer.streaming ? std::max(j, p - behind) : j});
  }
  return seen;
}

std::vector<double> logits_of(const Layer& layer, const Options& options, const Tokens& history,
                              const std::vector<Seen>& keys, Index position, Index head,
                              Index kv_head) {
  const auto query = rotated(layer, history[position].query, head, position);
  std::vector<double> logits;
  for (const Seen seen : keys) {
    const auto key = rotated(layer, history[seen.key].key, kv_head, seen.place);
    double x = std::inner_product(query.begin(), query.end(), key.begin(), 0.0);
    x *= options.scale.value_or(std::pow(static_cast<double>(layer.head_dim), -0.5));
    if (options.softcap) x = *options.softcap * std::tanh(x / *options.softcap);
    if (!options.slopes.empty())
      x -= options.slopes[head] * static_cast<double>(std::abs(position - seen.place));
    logits.push_back(x);
  }
  return logits;
}

}  // namespace

std::vector<double> rotated(const Layer& layer, const std::vector<float>& heads, Index head,
                            Index position) {
  const auto first = heads.begin() + head * layer.head_dim;
  std::vector<double> x(first, first + layer.head_dim);
  if (!layer.rope) return x;
  const Rope& rope = *layer.rope;
  const Index skipped = layer.values_in_keys ? value_size(layer) : 0;
  const Index pairs = rope.frequencies ? std::ssize(*rope.frequencies)
                                       : rope.dims.value_or(layer.head_dim - skipped) / 2;
  for (Index i = 0; i < pairs; ++i) {
    const double exponent = -static_cast<double>(i) / static_cast<double>(pairs);
    const double frequency =
        rope.frequencies ? (*rope.frequencies)[i] : std::pow(rope.theta.value_or(1e4), exponent);
    const double cos = rope.magnitude * std::cos(frequency * static_cast<double>(position));
    const double sin = rope.magnitude * std::sin(frequency * static_cast<double>(position));
    const Index a = skipped + (rope.interleaved ? 2 * i : i);
    const Index b = skipped + (rope.interleaved ? 2 * i + 1 : i + pairs);
    x[a] = first[a] * cos - first[b] * sin;
    x[b] = first[a] * sin + first[b] * cos;
  }
  return x;
}

Result<double> reference(const Layer& layer, const Options& options, const Tokens& history,
                         Index position, std::span<const TokenSpan> spans) {
  const Index heads = std::ssize(history[position].query) / layer.head_dim;
  const Index size = value_size(layer);
  Result<double> result{std::vector<double>(heads * size), {}};
  for (Index head = 0; head < heads; ++head) {
    const Index kv_head = head / (heads / layer.kv_heads);
    const std::vector<Seen> keys = seen_keys(layer, options, history, position, kv_head, spans);
    std::vector<double> logits = logits_of(layer, options, history, keys, position, head, kv_head);
    if (!options.sinks.empty()) logits.push_back(options.sinks[head]);
    const double largest = logits.empty() ? 0 : *std::ranges::max_element(logits);
    double sum = 0;
    for (const double x : logits) sum += std::exp(x - largest);
    result.lse.push_back(largest + std::log(sum));
    for (Index i = 0; i < std::ssize(keys); ++i) {
      const Token& token = history[keys[i].key];
      const float* value = layer.values_in_keys ? &token.key[kv_head * layer.head_dim]
                                                : &token.value[kv_head * size];
      const double weight = std::exp(logits[i] - result.lse.back());
      for (Index c = 0; c < size; ++c) result.out[head * size + c] += weight * value[c];
    }
  }
  return result;
}

double relative_error(const Layer& layer, const Options& options, const Tokens& history,
                      const Results& results, Index first) {
  double difference = 0;
  double size = 0;
  for (Index position = first; position < std::ssize(results); ++position) {
    const std::vector<double> expected = reference(layer, options, history, position).out;
    for (Index i = 0; i < std::ssize(expected); ++i) {
      difference += std::pow(results[position].out[i] - expected[i], 2);
      size += std::pow(expected[i], 2);
    }
  }
  return std::sqrt(difference / size);
}

}  // namespace sinkwell::test
