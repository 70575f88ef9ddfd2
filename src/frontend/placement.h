#pragma once

#include <optional>

#include "core/backend.h"
#include "sinkwell/borrowed.h"

namespace sinkwell {

/// Where a call of `sinkwell::borrowed` runs.
struct Placement {
  Placement(const std::optional<borrowed::OnGpu>& on_gpu, const Threads& threads)
      : device(on_gpu ? on_gpu->device : Device::cpu),
        backend(on_gpu ? gpu_backend_of(device) : host_backend()),
        launch{.threads = &threads,
               .stream = on_gpu ? on_gpu->stream : nullptr,
               .workspace = on_gpu ? &on_gpu->workspace : nullptr} {}

  Device device;
  const Backend& backend;
  Launch launch;
};

}  // namespace sinkwell
