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

std::vector<double> logits_of(const Layer& layer, const Options& options, const Tokens& history,
                              const std::vector<Index>& keys, Index position, Index head,
                              Index kv_head) {
  const auto place = [&](Index i) { return layer.streaming ? i : keys[i]; };
  const Index own = place(std::ranges::find(keys, position) - keys.begin());
  const auto query = rotated(layer, history[position].query, head, own);
  std::vector<double> logits;
  for (Index i = 0; i < std::ssize(keys); ++i) {
    const auto key = rotated(layer, history[keys[i]].key, kv_head, place(i));
    double x = std::inner_product(query.begin(), query.end(), key.begin(), 0.0);
    x *= options.scale.value_or(std::pow(static_cast<double>(layer.head_dim), -0.5));
    if (options.softcap) x = *options.softcap * std::tanh(x / *options.softcap);
    if (!options.slopes.empty())
      x -= options.slopes[head] * static_cast<double>(std::abs(own - place(i)));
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
  const std::vector<Index> keys = visible_keys(layer, position, spans);
  Result<double> result{std::vector<double>(heads * size), {}};
  for (Index head = 0; head < heads; ++head) {
    const Index kv_head = head / (heads / layer.kv_heads);
    std::vector<double> logits = logits_of(layer, options, history, keys, position, head, kv_head);
    if (!options.sinks.empty()) logits.push_back(options.sinks[head]);
    const double largest = *std::ranges::max_element(logits);
    double sum = 0;
    for (const double x : logits) sum += std::exp(x - largest);
    result.lse.push_back(largest + std::log(sum));
    for (Index i = 0; i < std::ssize(keys); ++i) {
      const Token& token = history[keys[i]];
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
