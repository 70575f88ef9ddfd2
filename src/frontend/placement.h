#pragma once

#include <optional>

#include "core/backend.h"
#include "sinkwell/borrowed.h"

namespace sinkwell {

/// Where a call of `sinkwell::borrowed` runs.
struct Placement {
  Placement(const std::optional<borrowed::OnCuda>& on_cuda, const Threads& threads)
      : device(on_cuda ? Device::cuda : Device::cpu),
        launch{.threads = &threads,
               .stream = on_cuda ? on_cuda->stream : nullptr,
               .workspace = on_cuda ? &on_cuda->workspace : nullptr} {}

  Device device;
  Launch launch;
};

}  // namespace sinkwell
