#include "attention/call_checks.h"

#include <cmath>
#include <iterator>
#include <limits>

#include "attention/tensor_checks.h"
#include "core/refusal.h"

namespace sinkwell {
namespace {

constexpr double kSmallestSoftcap = 1e-6;

/// `may_be_off` admits -inf, the logit of a head without a sink.
const float* checked_per_head(std::string_view name,
                              const std::optional<std::span<const float>>& values, Index heads,
                              bool may_be_off) {
  if (!values) return nullptr;
  if (std::ssize(*values) != heads) {
    refuse(name, " has ", values->size(), " values, but needs one for each of the ", heads,
           " query heads.");
  }
  for (const float value : *values) {
    if (may_be_off && value == -std::numeric_limits<float>::infinity()) continue;
    checked_number(name, value);
  }
  return values->data();
}

}  // namespace

double checked_number(std::string_view name, double value, double least) {
  if (std::isnan(value) || value < least || value > kLargestOption) {
    refuse(name, " is ", value, ", but must be from ", least, " to ", kLargestOption, ".");
  }
  return value;
}

const float* checked_slopes(std::string_view name,
                            const std::optional<std::span<const float>>& slopes, Index heads) {
  return checked_per_head(name, slopes, heads, false);
}

void check_lse_size(std::string_view name, std::span<const float> lse, Index tokens, Index heads) {
  if (std::ssize(lse) != tokens * heads) {
    refuse(name, " has room for ", lse.size(), " values, but needs ", tokens, " x ", heads,
           ": [tokens, query heads].");
  }
}

float* checked_lse(std::string_view name, const std::optional<std::span<float>>& lse, Index tokens,
                   Index heads) {
  if (!lse) return nullptr;
  check_lse_size(name, *lse, tokens, heads);
  return lse->data();
}

cpu::Problem checked_call(const Call& call, const CheckedLayer& layer, Index tokens,
                          Index head_dim) {
  const Layer& spec = layer.spec;
  const Index heads = call.query.shape[1];
  if (heads < 1 || heads % spec.kv_heads != 0) {
    refuse("attention: query has shape ", to_text(call.query.shape), ", but its ", heads,
           " heads must be a multiple of the ", spec.kv_heads,
           " kv_heads: [tokens, query heads, head_dim].");
  }
  check_tensor("attention: query", call.query, {tokens, heads, head_dim},
               "[tokens, query heads, head_dim]");
  check_tensor("attention: out", call.out, {tokens, heads, value_dim(spec)},
               "[tokens, query heads, value_dim]");
  check_writable("attention: out", call.out);
  check_apart_or_same("attention: out", call.out, "query", call.query);

  const double scale = call.scale.value_or(1 / std::sqrt(static_cast<double>(spec.head_dim)));
  return {
      .layer = layer,
      .format = cpu::PageFormat(spec),
      .group = heads / spec.kv_heads,
      .query = call.query,
      .out = call.out,
      .lse = checked_lse("attention: lse", call.lse, tokens, heads),
      .scale = checked_number("attention: scale", scale),
      .softcap =
          call.softcap ? checked_number("attention: softcap", *call.softcap, kSmallestSoftcap) : 0,
      .sinks = checked_per_head("attention: sinks", call.sinks, heads, true),
  };
}

}  // namespace sinkwell
