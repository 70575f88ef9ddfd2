#pragma once

#include <nanobind/nanobind.h>

#include "sinkwell/cache.h"

namespace sinkwell::python {

/// PyTorch's caching allocator, from the `TorchMemory` of sinkwell/_cuda.py. It never takes the
/// GIL, since a cache calls it under a lock for which another thread may be waiting with the GIL.
PageAllocator torch_allocator(nanobind::handle memory);

}  // namespace sinkwell::python
