#include "sinkwell/attention.h"

#include <array>
#include <string_view>

#include "attention/call_checks.h"
#include "attention/run.h"
#include "attention/tensor_checks.h"
#include "cache/step_state.h"
#include "core/float_mode.h"
#include "core/refusal.h"

namespace sinkwell {
namespace {

/// A key or a value, which a layer either needs or, for `unless`, does not take.
ConstTensor checked_input(std::string_view name, const std::optional<ConstTensor>& tensor,
                          const std::array<Index, 3>& expected, std::string_view axes,
                          std::string_view unless) {
  if (!unless.empty()) {
    if (tensor) refuse(name, " is given, but this layer ", unless, ". Leave it out.");
    return {};
  }
  if (!tensor) refuse(name, " is missing. Give one of shape ", to_text(expected), ".");
  check_tensor(name, *tensor, expected, axes);
  return *tensor;
}

// Keys and values are stored before any output is written, so `out` may overlap them.
cpu::Problem checked_problem(const AttentionArgs& args, const CheckedLayer& layer, Index tokens) {
  const StandardFloatMode mode;
  const Layer& spec = layer.spec;
  cpu::Problem problem =
      checked_call({args.query, args.out, args.lse, args.scale, args.softcap, args.sinks}, layer,
                   tokens, spec.head_dim);
  const std::string_view no_key = spec.shares ? "shares another's keys and values" : "";
  const std::string_view no_value = spec.values_in_keys ? "has its values in its keys" : no_key;
  problem.key = checked_input("attention: key", args.key, {tokens, spec.kv_heads, spec.head_dim},
                              "[tokens, kv_heads, head_dim]", no_key);
  problem.value =
      checked_input("attention: value", args.value, {tokens, spec.kv_heads, value_dim(spec)},
                    "[tokens, kv_heads, value_dim]", no_value);
  problem.alibi_slopes =
      checked_slopes("attention: alibi_slopes", args.alibi_slopes, args.query.shape[1]);
  return problem;
}

}  // namespace

void attention(const AttentionArgs& args) {
  detail::StepState& step = args.step.state();
  step.attend_layer(args.layer,
                    [&](const CheckedLayer& layer, std::span<const SequenceView> views) {
                      const cpu::Problem problem = checked_problem(args, layer, step.tokens());
                      Run(problem, views, args.threads).execute(args.poll);
                    });
}

}  // namespace sinkwell
