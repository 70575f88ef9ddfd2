#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>

#include "abi.h"
#include "loaded.h"

namespace sinkwell::ggml {

/// Makes a few tensors and one graph through ggml's public functions. The tensors have no data.
class Context {
 public:
  explicit Context(const Library& ggml)
      : ggml_(ggml),
        handle_(ggml.call<Handle>("ggml_init", ContextOptions{kBytes, nullptr, true})) {
    if (handle_ == nullptr) throw std::runtime_error("ggml_init failed");
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  Context(Context&&) = delete;
  Context& operator=(Context&&) = delete;
  ~Context() { free_(handle_); }

  template <class... Arguments>
  Node* node(const char* function, Arguments... arguments) {
    return ggml_.call<Node*>(function, handle_, arguments...);
  }

  Node* tensor(Type type, const std::array<std::int64_t, 4>& shape) {
    return node("ggml_new_tensor_4d", type, shape[0], shape[1], shape[2], shape[3]);
  }

  Handle graph_of(Node* result) {
    auto* graph = ggml_.call<Handle>("ggml_new_graph", handle_);
    ggml_.call("ggml_build_forward_expand", graph, result);
    return graph;
  }

 private:
  static constexpr std::size_t kBytes = 1 << 20;

  const Library& ggml_;
  void (*free_)(Handle) = ggml_.find<void (*)(Handle)>("ggml_free");
  Handle handle_;
};

/// Older releases want a mask's rows padded to a multiple of this.
inline constexpr std::int64_t kMaskRows = 64;

}  // namespace sinkwell::ggml
