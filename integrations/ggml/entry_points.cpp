// The ways into the library: ggml loads it, LD_PRELOAD puts it before ggml, or Python asks.
#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "admission.h"
#include "backend.h"

#define SINKWELL_ENTRY extern "C" __attribute__((visibility("default")))

namespace sinkwell::ggml {
namespace {

constexpr const char* kNotInUse = "the back end is not in use";

/// Where the back end stands with one ggml. A process may hold several.
struct Standing {
  std::optional<Registry> registry;
  std::string refusal;
  bool refusal_printed = false;
  bool preloaded = false;
};

/// Calls `use` under a lock, with the outcome of the one trial that each ggml gets.
void with_standing(const Library& ggml, const std::function<void(Standing&)>& use) {
  static std::recursive_mutex mutex;
  // Never destroyed, since ggml may use a registry until the very end.
  static auto& standings = *new std::map<void*, Standing>;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = standings.try_emplace(ggml.address_of("ggml_backend_load"));
  Standing& standing = entry->second;
  if (is_new) {
    try {
      standing.registry.emplace(admit(ggml));
    } catch (const std::exception& error) {
      standing.refusal = error.what();
    }
  }
  use(standing);
}

/// Null after a refusal. That is thrown the first time, so that it is printed once however the
/// library is loaded.
Handle registry_of(Standing& standing) {
  if (standing.registry) return standing.registry->handle();
  if (std::exchange(standing.refusal_printed, true)) return nullptr;
  throw std::runtime_error(standing.refusal);
}

bool load_into(const Library& ggml) {
  return ggml.call<Handle>("ggml_backend_reg_by_name", kName) != nullptr ||
         ggml.call<Handle>("ggml_backend_load", file_of(kName).dli_fname) != nullptr;
}

/// A program loads its own plug-ins only while it has no back end, so sinkwell's must not be first.
void preload_into(const Library& ggml) {
  if (is_on_trial() || ggml.call<std::size_t>("ggml_backend_reg_count") == 0) return;
  with_standing(ggml, [&](Standing& standing) {
    if (!std::exchange(standing.preloaded, true) && registry_of(standing) != nullptr)
      load_into(ggml);
  });
}

/// The function that the code at `caller` would have reached without LD_PRELOAD.
void* hidden_function(const char* name, const void* caller) {
  if (void* global = dlsym(RTLD_NEXT, name)) return global;
  void* local = Library(caller).address_of(name);
  if (local == nullptr || file_of(local).dli_fbase == file_of(kName).dli_fbase) {
    throw std::runtime_error(std::string("this program's own ") + name + " cannot be found");
  }
  return local;
}

}  // namespace
}  // namespace sinkwell::ggml

using namespace sinkwell::ggml;

/// ggml calls this when it loads the library. Null leaves ggml as it was.
SINKWELL_ENTRY Handle ggml_backend_init() {
  const Library ggml(__builtin_return_address(0));
  Handle registry = nullptr;
  succeeds(kNotInUse, [&] {
    with_standing(ggml, [&](Standing& standing) { registry = registry_of(standing); });
  });
  return registry;
}

/// Most of llama.cpp's programs read GGML_BACKEND_PATH only if they have no back end built in, and
/// a default build has the CPU's. So under LD_PRELOAD the library adds itself when they start.
SINKWELL_ENTRY void llama_backend_init() {
  const void* caller = __builtin_return_address(0);
  succeeds(kNotInUse, [&] {
    void* own = hidden_function("llama_backend_init", caller);
    reinterpret_cast<void (*)()>(own)();
    preload_into(Library(own));
  });
}

/// A binding takes llama_backend_init straight from its library, past LD_PRELOAD. But that library
/// must count ggml's devices before it can choose any.
SINKWELL_ENTRY std::size_t ggml_backend_dev_count() {
  const void* caller = __builtin_return_address(0);
  void* own = nullptr;
  succeeds(kNotInUse, [&] {
    own = hidden_function("ggml_backend_dev_count", caller);
    preload_into(Library(own));
  });
  return own == nullptr ? 0 : reinterpret_cast<std::size_t (*)()>(own)();
}

/// For sinkwell.llama_cpp. Adds the back end to the ggml that holds `function`. Returns null, or
/// the reason why it cannot.
SINKWELL_ENTRY const char* sinkwell_add_to_ggml(const void* function) {
  const Library ggml(function);
  const char* refusal = "ggml did not load the library";
  succeeds(kNotInUse, [&] {
    with_standing(ggml, [&](Standing& standing) {
      if (!standing.registry) {
        refusal = standing.refusal.c_str();
      } else if (load_into(ggml)) {
        refusal = nullptr;
      }
    });
  });
  return refusal;
}
