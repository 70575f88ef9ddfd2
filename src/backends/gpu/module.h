#pragma once

#include "backends/gpu/runtime.h"
#include "sinkwell/export.h"

/// All that a vendor's module exports. Null unless it is of this release of the library.
extern "C" SINKWELL_API const sinkwell::gpu::Runtime* sinkwell_runtime(const char* version);
