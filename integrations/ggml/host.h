#pragma once

#include "abi.h"
#include "loaded.h"
#include "node_format.h"
#include "tables.h"

namespace sinkwell::ggml {

/// What has been learnt of one ggml.
struct Interface {
  Tables tables;
  NodeFormat nodes;
};

/// A ggml that has loaded the back end, and what the back end calls in it while it works.
struct Host : Interface {
  Host(const Library& ggml, const Interface& learnt)
      : Interface(learnt),
        cpu_buffer_type(ggml.find<decltype(cpu_buffer_type)>("ggml_backend_cpu_buffer_type")),
        is_host(ggml.find<decltype(is_host)>("ggml_backend_buft_is_host")),
        usage(ggml.find<decltype(usage)>("ggml_backend_buffer_get_usage")),
        graph_nodes(ggml.find<decltype(graph_nodes)>("ggml_graph_nodes")),
        node_count(ggml.find<decltype(node_count)>("ggml_graph_n_nodes")) {}

  Handle (*cpu_buffer_type)();
  bool (*is_host)(Handle buffer_type);
  int (*usage)(Handle buffer);
  const Node* const* (*graph_nodes)(Handle graph);
  int (*node_count)(Handle graph);
};

}  // namespace sinkwell::ggml
