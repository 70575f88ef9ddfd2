#include "sinkwell/attention.h"

#include "cache/handles.h"
#include "cache/step_state.h"
#include "core/backend.h"
#include "core/refusal.h"
#include "frontend/call_checks.h"

namespace sinkwell {

void attention(const AttentionArgs& args) {
  detail::StepState& step = detail::state_of(args.step);
  const Device device = step.cache().options.device;
  if (device == Device::cpu && args.stream) {
    refuse<DeviceError>("attention: the call is on a GPU's stream, but the cache is on the cpu. ",
                        "Move the tensors, or make the cache there.");
  }
  step.attend_layer(args.layer, [&](const CheckedLayer& layer, std::span<const SequenceView> views,
                                    Replayer* replayer) {
    Batch batch = checked_layer_call(
        {args.query, args.out, args.lse, args.scale, args.softcap, args.sinks, device},
        {args.key, args.value, args.alibi_slopes}, layer, step.tokens());
    batch.sequences = views;
    batch.pool = &step.cache().pool.store();
    batch.step = step.number();
    batch.layer_index = args.layer;
    if (replayer != nullptr) return replayer->capture(batch, args.stream.value_or(nullptr));
    backend_of(device).attend(
        batch,
        {.threads = &args.threads, .poll = &args.poll, .stream = args.stream.value_or(nullptr)});
  });
}

}  // namespace sinkwell
