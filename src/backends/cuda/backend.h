#pragma once

#include "core/backend.h"

namespace sinkwell::cuda {

/// This needs no CUDA header. A build without the back end has absent.cpp, which refuses all work.
const Backend& backend();

}  // namespace sinkwell::cuda
