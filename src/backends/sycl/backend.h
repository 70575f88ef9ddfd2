#pragma once

#include "core/backend.h"

namespace sinkwell::xpu {

/// This needs no SYCL header. deferred.cpp defines it, or absent.cpp, which refuses all work.
const Backend& backend();

}  // namespace sinkwell::xpu
