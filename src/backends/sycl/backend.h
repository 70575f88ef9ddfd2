#pragma once

#include "core/backend.h"

namespace sinkwell::xpu {

/// This needs no SYCL header. A build without the back end has absent.cpp, which refuses all work.
const Backend& backend();

}  // namespace sinkwell::xpu
