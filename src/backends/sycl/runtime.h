#pragma once

#include "backends/gpu/runtime.h"

namespace sinkwell::xpu {

/// This needs no SYCL header.
const gpu::Runtime& runtime();

}  // namespace sinkwell::xpu
