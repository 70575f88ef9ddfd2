#include "driver.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <iterator>

namespace sinkwell::test {
namespace {

template <class Item>
std::vector<Item> gather(std::span<const Token> tokens, std::vector<Item> Token::* part) {
  std::vector<Item> all;
  for (const Token& token : tokens)
    all.insert(all.end(), (token.*part).begin(), (token.*part).end());
  return all;
}

bool same_floats(const std::vector<float>& a, const std::vector<float>& b) {
  return std::ranges::equal(std::as_bytes(std::span(a)), std::as_bytes(std::span(b)));
}

/// Fills in the tensors and options of `args`, and makes the call.
template <class Args, class Call>
Results call_with(Args args, const Layer& layer, std::span<const Token> tokens,
                  const Options& options, const Call& call) {
  const Index count = std::ssize(tokens);
  const Index size = value_size(layer);
  const Index heads =
      count > 0 ? std::ssize(tokens[0].query) / layer.head_dim
                : std::max({layer.kv_heads, std::ssize(options.sinks), std::ssize(options.slopes)});
  const std::vector<float> queries = gather(tokens, &Token::query);
  const std::vector<float> keys = gather(tokens, &Token::key);
  const std::vector<float> values = gather(tokens, &Token::value);
  std::vector<float> out(count * heads * size, kNan);
  std::vector<float> lse(count * heads, kNan);

  args.query = ConstTensor::dense(queries.data(), DType::f32, {count, heads, layer.head_dim});
  args.key = ConstTensor::dense(keys.data(), DType::f32, {count, layer.kv_heads, layer.head_dim});
  args.value = ConstTensor::dense(values.data(), DType::f32, {count, layer.kv_heads, size});
  args.out = Tensor::dense(out.data(), DType::f32, {count, heads, size});
  args.lse = lse;
  args.scale = options.scale;
  args.softcap = options.softcap;
  args.sinks = if_any(options.sinks);
  args.alibi_slopes = if_any(options.slopes);
  if (layer.shares) args.key.reset();
  if (layer.shares || layer.values_in_keys) args.value.reset();
  call(args);

  Results results;
  for (Index i = 0; i < count; ++i) {
    results.push_back({{out.begin() + i * heads * size, out.begin() + (i + 1) * heads * size},
                       {lse.begin() + i * heads, lse.begin() + (i + 1) * heads}});
  }
  return results;
}

}  // namespace

std::optional<std::span<const float>> if_any(const std::vector<float>& values) {
  return values.empty() ? std::nullopt : std::optional(std::span(values));
}

double accuracy(Storage storage) {
  return std::array{1e-5, 1e-3, 6e-3, 5e-2, 2e-2, 0.16}.at(static_cast<std::size_t>(storage));
}

void make_exact(std::vector<float>& values) {
  for (float& value : values) {
    value = std::abs(value) < 1e-3 ? 0 : value;
    value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & 0xfffe0000U);
  }
}

double tolerance(const Layer& layer) {
  if (!is_float(layer.storage.key) || !is_float(layer.storage.value)) {
    return 6 * std::max(accuracy(layer.storage.key), accuracy(layer.storage.value));
  }
  if (layer.rope && layer.storage.key == Storage::bf16) return 4e-2;
  if (rounds_weights(layer.storage)) {
    return layer.storage.value == Storage::bf16 ? 1.5e-2 : 4e-3;
  }
  return layer.rope && layer.storage.key == Storage::f16 ? 4e-3 : 3e-5;
}

Tokens random_tokens(const Layer& layer, Index heads, Index count, std::mt19937& random) {
  std::normal_distribution<float> normal;
  Tokens tokens = constant_tokens(layer, count, 0, 0);
  for (Token& token : tokens) {
    token.query.resize(heads * layer.head_dim);
    for (auto* part : {&token.query, &token.key, &token.value}) {
      std::ranges::generate(*part, [&] { return normal(random); });
    }
  }
  return tokens;
}

Tokens constant_tokens(const Layer& layer, Index count, float key, float value) {
  const std::vector<float> keys(layer.kv_heads * layer.head_dim, key);
  const std::vector<float> values(layer.kv_heads * value_size(layer), value);
  Tokens tokens(count, {keys, keys, values});
  return tokens;
}

Tokens probe_tokens(const Layer& layer, Index first, Index count) {
  Tokens tokens = constant_tokens(layer, count, 0, 0);
  for (Token& token : tokens) std::ranges::fill(token.value, static_cast<float>(first++));
  return tokens;
}

Results attend(Step& step, Index index, std::span<const Token> tokens, const Options& options) {
  AttentionArgs args{.step = step, .layer = index, .spans = options.spans};
  const std::vector<Index> ids = gather(tokens, &Token::select);
  if (const Index heads = options.select_heads; heads > 0) {
    const Index count = std::ssize(tokens[0].select) / heads;
    args.select = {ids.data(), true, {std::ssize(tokens), heads, count}, {heads * count, count, 1}};
    args.select_block = options.select_block;
  }
  return call_with(args, step.layer(index), tokens, options, attend_from_host);
}

void store(Step& step, Index index, std::span<const Token> tokens) {
  const Layer& layer = step.layer(index);
  const Index count = std::ssize(tokens);
  const std::vector<float> keys = gather(tokens, &Token::key);
  const std::vector<float> values = gather(tokens, &Token::value);
  Step::StoreArgs args{
      .layer = index,
      .key = ConstTensor::dense(keys.data(), DType::f32, {count, layer.kv_heads, layer.head_dim}),
      .value = ConstTensor::dense(values.data(), DType::f32,
                                  {count, layer.kv_heads, value_size(layer)})};
  if (layer.values_in_keys) args.value.reset();
  store_from_host(step, args);
}

Results attend(const Ring& ring, const Ring::AttentionArgs& place, const Layer& layer,
               std::span<const Token> tokens, const Options& options) {
  return call_with(place, layer, tokens, options,
                   [&](const Ring::AttentionArgs& args) { ring.attention(args); });
}

Results feed(Cache& cache, Sequence& sequence, std::span<const Token> tokens, Index chunk,
             const Options& options, Index layers) {
  Results results;
  for (Index first = 0; first < std::ssize(tokens); first += chunk) {
    const auto part = tokens.subspan(first, std::min(chunk, std::ssize(tokens) - first));
    Step step = cache.step({{sequence, std::ssize(part)}});
    for (Index index = 0; index + 1 < layers; ++index) attend(step, index, part, options);
    std::ranges::move(attend(step, layers - 1, part, options), std::back_inserter(results));
    step.commit();
  }
  return results;
}

Results run(const Layer& layer, const Tokens& tokens, Index chunk, const Options& options) {
  Cache cache({layer}, {.device = tested_device()});
  Sequence sequence = cache.new_sequence();
  return feed(cache, sequence, tokens, chunk, options);
}

bool same_bits(std::span<const Result<float>> a, std::span<const Result<float>> b) {
  return std::ranges::equal(a, b, [](const Result<float>& x, const Result<float>& y) {
    return same_floats(x.out, y.out) && same_floats(x.lse, y.lse);
  });
}

}  // namespace sinkwell::test
