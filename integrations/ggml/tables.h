#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "abi.h"
#include "loaded.h"

// ggml's registries, devices and back ends are tables of functions. Their layout is private, and
// has changed even within one version of the interface, so it is learnt from the running ggml.
namespace sinkwell::ggml {

/// Room for any of the three. A word that is left null is a function that the back end lacks.
using Table = std::array<void*, 48>;

/// Which word of its table each function or field is.
struct Tables {
  int api_version;  // It is also the start of a registry.
  struct {
    std::size_t name, device_count, device, function;
  } registry;
  struct {
    std::size_t name, description, memory, kind, properties, new_backend, buffer_type, supports_op,
        supports_buffer_type, registry;
  } device;
  struct {
    std::size_t guid, name, free, compute, device;
    /// The scheduler calls it with each part of a graph before it runs any.
    std::optional<std::size_t> preview;
  } backend;
};

/// `cpu` is the host's own device. Throws std::runtime_error with the reason in words for the user,
/// and may crash on a host that is far from the known ones.
Tables learn_tables(const Library& ggml, Handle cpu);

}  // namespace sinkwell::ggml
