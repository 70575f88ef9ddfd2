#pragma once

#include <ggml-backend.h>
#include <ggml.h>

namespace sinkwell::ggml {

/// What the back end calls in the ggml that has loaded it.
struct Host {
  decltype(&ggml_backend_cpu_buffer_type) cpu_buffer_type;
  decltype(&ggml_backend_buft_is_host) is_host;
  decltype(&ggml_backend_buffer_get_usage) usage;
  decltype(&ggml_graph_nodes) nodes;
  decltype(&ggml_graph_n_nodes) node_count;
};

/// Finds the ggml that the code at `caller` belongs to. Throws std::runtime_error, with the reason
/// in words for the user, unless it is the one that the back end was built for.
Host find_host(const void* caller);

}  // namespace sinkwell::ggml
