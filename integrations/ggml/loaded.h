#pragma once

#include <dlfcn.h>

#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string>

// Living inside another program.
namespace sinkwell::ggml {

inline constexpr const char* kName = "sinkwell";

/// ggml is C to its callers, so no exception may leave. Programs often silence its log.
template <class Work>
bool succeeds(const char* consequence, const Work& work) noexcept {
  try {
    work();
    return true;
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "%s: %s: %s\n", kName, consequence, error.what()));
    return false;
  }
}

/// The program or library that holds an address.
inline Dl_info file_of(const void* address) {
  Dl_info info{};
  dladdr(address, &info);
  return info;
}

/// The functions of the library that holds an address, and of those that it depends on. They need
/// not be global: Python and other hosts load ggml privately.
class Library {
 public:
  explicit Library(const void* address)
      : handle_(dlopen(file_of(address).dli_fname, RTLD_LAZY | RTLD_NOLOAD)) {}
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  Library(Library&&) = delete;
  Library& operator=(Library&&) = delete;
  ~Library() {
    if (handle_ != nullptr) dlclose(handle_);
  }

  /// Null if there is none.
  [[nodiscard]] void* address_of(const char* name) const {
    return dlsym(handle_ == nullptr ? RTLD_DEFAULT : handle_, name);
  }

  template <class Function>
  Function find(const char* name) const {
    if (void* found = address_of(name)) return reinterpret_cast<Function>(found);
    throw std::runtime_error(std::string("this program does not export ") + name +
                             ". It needs a ggml of August 2025 or later, built with "
                             "BUILD_SHARED_LIBS=ON");
  }

  /// The arguments must have exactly the types of the function's parameters.
  template <class Result = void, class... Arguments>
  Result call(const char* name, Arguments... arguments) const {  // NOLINT(modernize-use-nodiscard)
    return find<Result (*)(Arguments...)>(name)(arguments...);
  }

 private:
  void* handle_;
};

}  // namespace sinkwell::ggml
