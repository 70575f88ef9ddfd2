#include "backends/gpu/deferred.h"

#include <dlfcn.h>

#include "backends/gpu/module.h"
#include "core/refusal.h"

namespace sinkwell::gpu {

const Backend& Deferred::loaded() const {
  if (const Backend* backend = loaded_) return *backend;
  const std::scoped_lock lock(loading_);
  if (backend_) return *backend_;
  // It is never closed, because its memory and its kernels last as long as the process.
  void* library = dlopen(module_, RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "sinkwell_runtime") : nullptr;
  if (entry == nullptr) {
    refuse<DeviceError>("The device is '", device_,
                        "', but its back end cannot be loaded: ", dlerror(),
                        ". Install that library, or put its folder in LD_LIBRARY_PATH.");
  }
  const Runtime* runtime = reinterpret_cast<decltype(&sinkwell_runtime)>(entry)(SINKWELL_VERSION);
  if (runtime == nullptr) {
    refuse<DeviceError>(module_,
                        " is not that of sinkwell " SINKWELL_VERSION ". Install it again.");
  }
  const Backend& backend = backend_.emplace(*runtime);
  loaded_ = &backend;
  return backend;
}

}  // namespace sinkwell::gpu
