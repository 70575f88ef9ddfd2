#pragma once

#include "core/backend.h"

namespace sinkwell::cuda {

/// This needs no CUDA header. deferred.cpp defines it, or absent.cpp, which refuses all work.
const Backend& backend();

}  // namespace sinkwell::cuda
