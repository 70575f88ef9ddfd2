#pragma once

#include "host.h"

namespace sinkwell::ggml {

/// The name by which ggml asks a registry for the function that sets a back end's threads.
inline constexpr const char* kSetThreads = "ggml_backend_set_n_threads";

/// The back end as one ggml sees it: a registry of one device. That is an accelerator which works
/// in the CPU's own buffers, and so is handed the nodes that it claims without any copy.
class Registry {
 public:
  explicit Registry(const Host& host);
  Registry(const Registry&) = delete;
  Registry& operator=(const Registry&) = delete;
  Registry(Registry&&) = delete;
  Registry& operator=(Registry&&) = delete;
  ~Registry() = default;

  Handle handle() { return &registry_; }

  /// What ggml holds a pointer to. It reads only the table, and hands the pointer back.
  template <class Owner>
  struct Object {
    Table table;
    Owner* owner;
  };

 private:
  Host host_;
  Object<Registry> registry_{{}, this};
  Object<const Host> device_{{}, &host_};
};

}  // namespace sinkwell::ggml
