#include "sinkwell/attention.h"

#include "backends/cpu/run.h"
#include "backends/cuda/backend.h"
#include "cache/handles.h"
#include "cache/step_state.h"
#include "core/refusal.h"
#include "frontend/call_checks.h"
#include "frontend/cuda_problem.h"

namespace sinkwell {

void attention(const AttentionArgs& args) {
  detail::StepState& step = detail::state_of(args.step);
  const Device device = step.cache().options.device;
  if (device == Device::cpu && args.stream) {
    refuse<DeviceError>("attention: the call is on a CUDA stream, but the cache is on the cpu. ",
                        "Move the tensors, or make the cache on cuda.");
  }
  step.attend_layer(
      args.layer, [&](const CheckedLayer& layer, std::span<const SequenceView> views) {
        const cpu::Problem problem = checked_layer_call(
            {args.query, args.out, args.lse, args.scale, args.softcap, args.sinks, device},
            {args.key, args.value, args.alibi_slopes}, layer, step.tokens());
        if (device == Device::cpu) {
          Run(problem, views, args.threads).execute(args.poll);
          return;
        }
        if (args.poll) args.poll();
        cuda::attend_step(step.cache().pool.store(), to_cuda(problem), layer, views,
                          args.stream.value_or(nullptr));
      });
}

}  // namespace sinkwell
