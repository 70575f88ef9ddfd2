#pragma once

#include <nanobind/nanobind.h>

#include "sinkwell/cache.h"

namespace sinkwell::python {

/// PyTorch's caching allocator, from the `TorchMemory` of sinkwell/_torch_gpu.py. A cache calls it
/// under a lock for which another thread may be waiting with the GIL. So it runs no Python, and
/// makes no tensor, which a dispatch mode would see.
PageAllocator torch_allocator(nanobind::handle memory);

}  // namespace sinkwell::python
