#include "frontend/caller_checks.h"

#include <algorithm>
#include <iterator>

#include "core/refusal.h"

namespace sinkwell {
namespace {

void check_blocks(std::string_view name, const ConstPages& pages, const CallerKeys& keys) {
  if (!is_block(pages.dtype)) return;
  if (pages.strides[3] != 1) {
    refuse("attention: ", name, " has strides ", to_text(pages.strides),
           ", but a head's blocks must follow each other: the last stride must be 1.");
  }
  if (keys.value_query) refuse("attention: value_query needs ", name, " of floats, not blocks.");
}

}  // namespace

void check_pages(std::string_view call, const ConstPages& keys, const ConstPages& values,
                 Elements elements) {
  // Making the names beforehand would take a fifth of a short call.
  try {
    check_readable("key_pages", keys, elements);
    check_readable("value_pages", values, elements);
  } catch (const ArgumentError& error) {
    refuse(call, ": ", error.what());
  }
  if (!std::equal(keys.shape.begin(), keys.shape.end() - 1, values.shape.begin())) {
    refuse(call, ": key_pages has shape ", to_text(keys.shape), " and value_pages ",
           to_text(values.shape),
           ", but all axes before the last must be equal: ", "[pages, page_size, kv_heads, dim].");
  }
  if (keys.shape[2] < 1 || keys.shape[2] > kMaxKvHeads ||
      std::min(keys.shape[3], values.shape[3]) < 1 ||
      std::max(keys.shape[3], values.shape[3]) > kMaxHeadDim ||
      std::max(channels_of(keys), channels_of(values)) > kMaxHeadDim) {
    refuse(call, ": key_pages has shape ", to_text(keys.shape), " and value_pages ",
           to_text(values.shape), ", but kv_heads must be from 1 to ", kMaxKvHeads,
           " and head sizes from 1 to ", kMaxHeadDim, ": [pages, page_size, kv_heads, dim].");
  }
}

CheckedLayer checked_layer(const CallerKeys& keys, const RuleOptions& rule, Elements elements) {
  check_pages("attention", keys.key_pages, keys.value_pages, elements);
  check_blocks("key_pages", keys.key_pages, keys);
  check_blocks("value_pages", keys.value_pages, keys);
  const Index value_dim = channels_of(keys.value_pages);
  const Index scored = channels_of(keys.key_pages) + (keys.value_query ? value_dim : 0);
  if (keys.value_query) {
    check_bounds("attention: with value_query, head_dim + value_dim", scored, 1, kMaxHeadDim);
    if (keys.key_pages.dtype != keys.value_pages.dtype) {
      refuse("attention: with value_query, key_pages and value_pages must have the same dtype.");
    }
  }
  check_bounds("attention: sink_tokens", rule.sink_tokens, 0, kMaxLength);
  if (rule.window) check_bounds("attention: window", *rule.window, 1, kMaxLength);
  if (rule.chunk) check_bounds("attention: chunk", *rule.chunk, 1, kMaxLength);
  if (rule.ahead) check_bounds("attention: ahead", *rule.ahead, 0, kMaxLength);
  CheckedLayer layer(
      {.kv_heads = keys.key_pages.shape[2], .head_dim = scored, .value_dim = value_dim});
  layer.rule = Rule(rule.sink_tokens, rule.window, rule.chunk, rule.ahead);
  return layer;
}

Batch checked_caller_call(const Call& call, const CheckedLayer& layer, const CallerKeys& keys) {
  Batch batch = checked_call(call, layer, call.query.shape[0], channels_of(keys.key_pages));
  check_apart("attention: out", call.out, "key_pages", keys.key_pages);
  check_apart("attention: out", call.out, "value_pages", keys.value_pages);
  if (keys.value_query) {
    check_tensor("attention: value_query", *keys.value_query, call.out.shape,
                 "[tokens, query heads, value_dim]");
    check_apart_or_same("attention: out", call.out, "value_query", *keys.value_query);
  }
  batch.caller = &keys;
  return batch;
}

void check_targets(const Pages& keys, const Pages& values) {
  check_pages("store", keys, values, Elements::floats_or_fp8);
  check_writable("store: key_pages", keys);
  check_writable("store: value_pages", values);
}

void check_new_tokens(const ConstTensor& key, const ConstTensor& value, Index tokens,
                      const Pages& keys, const Pages& values) {
  const auto check = [&](std::string_view name, const ConstTensor& source, const Pages& target) {
    check_tensor(name, source, {tokens, target.shape[2], target.shape[3]},
                 "[one token for each slot, kv_heads, dim]", Elements::floats_or_fp8);
    check_apart(name, source, "key_pages", keys);
    check_apart(name, source, "value_pages", values);
  };
  check("store: key", key, keys);
  check("store: value", value, values);
}

void check_store_apart(const Batch& batch, const Pages& keys, const Pages& values) {
  const std::optional<ConstTensor>& value_query = batch.caller->value_query;
  for (const Pages* pages : {&keys, &values}) {
    const char* name = "the pages that are stored into";
    check_apart("attention: query", batch.query, name, *pages);
    if (value_query) check_apart("attention: value_query", *value_query, name, *pages);
  }
}

Factors checked_scales(std::string_view name, const borrowed::Scales& scales, Index kv_heads,
                       double least) {
  if (!scales) return {};
  if (std::ssize(*scales) != 1 && std::ssize(*scales) != kv_heads) {
    refuse(name, " has ", scales->size(), " values, but needs one, or one for each of the ",
           kv_heads, " KV heads.");
  }
  for (const float scale : *scales) checked_number(name, scale, least);
  return {scales->data(), scales->size() == 1 ? 0 : 1};
}

std::vector<SlotTokens> checked_tokens(const borrowed::StoreArgs& args) {
  check_targets(args.key_pages, args.value_pages);
  const Index kv_heads = args.key_pages.shape[2];
  std::vector<SlotTokens> checked;
  checked.reserve(args.tokens.size());
  for (const borrowed::NewTokens& source : args.tokens) {
    const Index count = std::ssize(source.slots);
    check_new_tokens(source.key, source.value, count, args.key_pages, args.value_pages);
    checked.push_back(
        {source.key,
         source.value,
         {source.slots.data(), true, {count}, {1}},
         checked_scales("store: key_scales", source.key_scales, kv_heads, kSmallestScale),
         checked_scales("store: value_scales", source.value_scales, kv_heads, kSmallestScale)});
  }
  return checked;
}

}  // namespace sinkwell
