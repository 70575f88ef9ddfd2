#pragma once

#include "backends/gpu/runtime.h"

namespace sinkwell::xpu {

/// This needs no SYCL header.
const gpu::Runtime& runtime();

inline void describe(Info& info) { info.xpu_kernel = "sycl"; }

}  // namespace sinkwell::xpu
