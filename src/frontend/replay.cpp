#include "cache/handles.h"
#include "cache/step_state.h"
#include "core/backend.h"
#include "core/refusal.h"
#include "sinkwell/cuda.h"

namespace sinkwell {

using detail::Access;

std::int64_t Recording::device_index() const {
  return Access::state(*this, "Recording")->replayer->device_index();
}

Recording Step::record() {
  return Access::wrap<Recording>(detail::state_of(*this).record([](detail::RecordingState& made) {
    made.replayer = backend_of(made.cache->options.device)
                        .open_replayer(made.cache->pool.store(), made.sequences, made.tokens);
    if (!made.replayer) {
      refuse<DeviceError>("record: the cache is on the ",
                          kDeviceNames.at(static_cast<std::size_t>(made.cache->options.device)),
                          ", which has no graphs. Make it on cuda.");
    }
  }));
}

void Step::replay(const Recording& recording, const std::function<void()>& launch, void* stream) {
  if (!launch) refuse("replay: launch is missing. Give a function that launches the graph.");
  cuda::check();
  // A copy, in case `launch` lets go of the handle.
  const std::shared_ptr<detail::RecordingState> state = Access::state(recording, "Recording");
  detail::state_of(*this).replay(*state, launch, stream);
}

}  // namespace sinkwell
