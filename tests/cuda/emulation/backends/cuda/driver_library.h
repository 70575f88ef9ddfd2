#pragma once

namespace sinkwell::cuda {

/// A function of the emulated driver, or null.
void* find_in_driver(const char* name);

}  // namespace sinkwell::cuda
