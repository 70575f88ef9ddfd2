#include "sinkwell/attention.h"

#include "attention/call_checks.h"
#include "attention/run.h"
#include "cache/step_state.h"

namespace sinkwell {

void attention(const AttentionArgs& args) {
  detail::StepState& step = args.step.state();
  step.attend_layer(args.layer,
                    [&](const CheckedLayer& layer, std::span<const SequenceView> views) {
                      const cpu::Problem problem = checked_layer_call(
                          {args.query, args.out, args.lse, args.scale, args.softcap, args.sinks},
                          {args.key, args.value, args.alibi_slopes}, layer, step.tokens());
                      Run(problem, views, args.threads).execute(args.poll);
                    });
}

}  // namespace sinkwell
