#include "attention/checks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <limits>
#include <string>
#include <string_view>
#include <utility>

#include "core/float_mode.h"
#include "core/refusal.h"

namespace sinkwell {
namespace {

using Shape = std::array<Index, 3>;

/// The kernels multiply these by log2(e) and by distances in float32.
constexpr double kLargestOption = 1e30;
constexpr double kSmallestSoftcap = 1e-6;

std::string to_text(const Shape& shape) {
  return message("[", shape[0], ", ", shape[1], ", ", shape[2], "]");
}

/// The byte offsets from `data` that a tensor with elements touches.
Range extent(std::string_view name, const ConstTensor& tensor) {
  const Index size = cpu::element_bytes(tensor.dtype);
  Range bytes{0, size};
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    Index reach = 0;
    Index& side = tensor.strides[axis] < 0 ? bytes.begin : bytes.end;
    if (__builtin_mul_overflow(tensor.strides[axis], size, &reach) ||
        __builtin_mul_overflow(reach, tensor.shape[axis] - 1, &reach) ||
        __builtin_add_overflow(side, reach, &side)) {
      refuse("attention: ", name, " has strides ", to_text(tensor.strides),
             ", which reach beyond 64-bit offsets.");
    }
  }
  return bytes;
}

void check_tensor(std::string_view name, const ConstTensor& tensor, const Shape& expected,
                  std::string_view axes) {
  if (tensor.shape != expected) {
    refuse("attention: ", name, " has shape ", to_text(tensor.shape),
           ", but this step and layer need ", to_text(expected), ": ", axes, ".");
  }
  if (tensor.dtype > DType::bf16) refuse("attention: ", name, " must be f32, f16 or bf16.");
  if (expected[0] == 0) return;
  if (tensor.data == nullptr) refuse("attention: ", name, " has no data. Point it at memory.");
  extent(name, tensor);
}

/// A key or a value, which a layer either needs or, for `unless`, does not take.
ConstTensor checked_input(std::string_view name, const std::optional<ConstTensor>& tensor,
                          const Shape& expected, std::string_view axes, std::string_view unless) {
  if (!unless.empty()) {
    if (tensor)
      refuse("attention: ", name, " is given, but this layer ", unless, ". Leave it out.");
    return {};
  }
  if (!tensor) {
    refuse("attention: ", name, " is missing. Give one of shape ", to_text(expected), ".");
  }
  check_tensor(name, *tensor, expected, axes);
  return *tensor;
}

/// True if each axis steps over all that the finer ones cover, as in any slice or transposition.
bool has_distinct_elements(const Tensor& tensor) {
  std::array<std::pair<Index, Index>, 3> axes;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    axes[i] = {std::abs(tensor.strides[i]), tensor.shape[i]};
  }
  std::ranges::sort(axes);
  Index covered = 0;
  for (const auto& [stride, size] : axes) {
    if (size > 1 && stride <= covered) return false;
    covered += stride * (size - 1);
  }
  return true;
}

/// False for tensors that lie apart, and for different columns of one buffer of tokens.
bool may_overlap(ConstTensor a, ConstTensor b) {
  const auto apart = static_cast<Index>(reinterpret_cast<std::uintptr_t>(a.data) -
                                        reinterpret_cast<std::uintptr_t>(b.data));
  if (intersect(extent("out", a).shifted(apart), extent("query", b)).empty()) return false;
  const Index period = std::abs(a.strides[0] * cpu::element_bytes(a.dtype));
  if (period == 0 || period != std::abs(b.strides[0] * cpu::element_bytes(b.dtype))) return true;
  a.shape[0] = b.shape[0] = 1;
  const Range in_a = extent("out", a).shifted(apart);
  const Range in_b = extent("query", b);
  const Index gap = ((in_a.begin - in_b.begin) % period + period) % period;
  return gap < in_b.size() || period - gap < in_a.size();
}

// Keys and values are stored before any output is written, and a row's query is read before its
// own output. Only another row's query could be overwritten too soon.
void check_overlap(const Tensor& out, const ConstTensor& query) {
  if (!has_distinct_elements(out)) {
    refuse("attention: out has strides ", to_text(out.strides),
           ", so its elements overlap. Give it memory of its own.");
  }
  const bool in_place = out.data == query.data && out.dtype == query.dtype &&
                        out.shape == query.shape && out.strides == query.strides;
  if (!in_place && may_overlap(out, query)) {
    refuse(
        "attention: out overlaps query, or is woven into it. Give it memory of its own, or pass "
        "query itself.");
  }
}

double checked_number(std::string_view name, double value, double least) {
  if (std::isnan(value) || value < least || value > kLargestOption) {
    refuse("attention: ", name, " is ", value, ", but must be from ", least, " to ", kLargestOption,
           ".");
  }
  return value;
}

/// `may_be_off` admits -inf, the logit of a head without a sink.
const float* checked_per_head(std::string_view name,
                              const std::optional<std::span<const float>>& values, Index heads,
                              bool may_be_off) {
  if (!values) return nullptr;
  if (std::ssize(*values) != heads) {
    refuse("attention: ", name, " has ", values->size(), " values, but needs one for each of the ",
           heads, " query heads.");
  }
  for (const float value : *values) {
    if (may_be_off && value == -std::numeric_limits<float>::infinity()) continue;
    checked_number(name, value, -kLargestOption);
  }
  return values->data();
}

float* checked_lse(const std::optional<std::span<float>>& lse, Index tokens, Index heads) {
  if (!lse) return nullptr;
  if (std::ssize(*lse) != tokens * heads) {
    refuse("attention: lse has room for ", lse->size(), " values, but needs ", tokens, " x ", heads,
           ": [tokens, query heads].");
  }
  return lse->data();
}

}  // namespace

cpu::Problem checked_problem(const AttentionArgs& args, const CheckedLayer& layer, Index tokens) {
  const StandardFloatMode mode;
  const Layer& spec = layer.spec;
  const Index heads = args.query.shape[1];
  if (heads < 1 || heads % spec.kv_heads != 0) {
    refuse("attention: query has shape ", to_text(args.query.shape), ", but its ", heads,
           " heads must be a multiple of the layer's ", spec.kv_heads,
           " kv_heads: [tokens, query heads, head_dim].");
  }
  check_tensor("query", args.query, {tokens, heads, spec.head_dim},
               "[tokens, query heads, head_dim]");
  check_tensor("out", args.out, {tokens, heads, value_dim(spec)},
               "[tokens, query heads, value_dim]");
  if (tokens > 0) check_overlap(args.out, args.query);

  const std::string_view no_key = spec.shares ? "shares another's keys and values" : "";
  const std::string_view no_value = spec.values_in_keys ? "has its values in its keys" : no_key;
  const double scale = args.scale.value_or(1 / std::sqrt(static_cast<double>(spec.head_dim)));
  return {
      .layer = layer,
      .format = cpu::PageFormat(spec),
      .group = heads / spec.kv_heads,
      .query = args.query,
      .key = checked_input("key", args.key, {tokens, spec.kv_heads, spec.head_dim},
                           "[tokens, kv_heads, head_dim]", no_key),
      .value = checked_input("value", args.value, {tokens, spec.kv_heads, value_dim(spec)},
                             "[tokens, kv_heads, value_dim]", no_value),
      .out = args.out,
      .lse = checked_lse(args.lse, tokens, heads),
      .scale = checked_number("scale", scale, -kLargestOption),
      .softcap = args.softcap ? checked_number("softcap", *args.softcap, kSmallestSoftcap) : 0,
      .sinks = checked_per_head("sinks", args.sinks, heads, true),
      .alibi_slopes = checked_per_head("alibi_slopes", args.alibi_slopes, heads, false),
  };
}

}  // namespace sinkwell
