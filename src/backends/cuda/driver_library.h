#pragma once

#include <dlfcn.h>

namespace sinkwell::cuda {

/// A function of the driver, or null. Linking to it would keep the library from loading on a
/// machine that has none.
inline void* find_in_driver(const char* name) {
  static void* const kDriver = dlopen("libcuda.so.1", RTLD_LAZY);
  return kDriver == nullptr ? nullptr : dlsym(kDriver, name);
}

}  // namespace sinkwell::cuda
