// The back end as ggml sees it: an accelerator that works in the CPU's own buffers, and so is
// handed the nodes that it claims without any copy.
#include <ggml-backend-impl.h>

#include <algorithm>
#include <array>
#include <new>
#include <span>
#include <string>
#include <string_view>

#include "flash_attention.h"
#include "host.h"
#include "loaded.h"
#include "sinkwell/runtime.h"

namespace sinkwell::ggml {
namespace {

Host host;

/// What one of ggml's contexts keeps.
struct Backend {
  ggml_backend handle{};
  SharedMasks masks{host};
  Threads threads;
};

Backend& backend_of(ggml_backend_t handle) { return *static_cast<Backend*>(handle->context); }

/// The others among the nodes that a back end is handed are views, which need no work.
template <class Use>
void for_each_attention(ggml_cgraph* graph, const Use& use) {
  for (const ggml_tensor* node : std::span(host.nodes(graph), host.node_count(graph))) {
    if (node->op == GGML_OP_FLASH_ATTN_EXT) use(*node);
  }
}

ggml_status graph_compute(ggml_backend_t handle, ggml_cgraph* graph) {
  Backend& backend = backend_of(handle);
  const bool done = succeeds("FLASH_ATTN_EXT failed", [&] {
    for_each_attention(graph, [&](const ggml_tensor& node) {
      if ((node.flags & GGML_TENSOR_FLAG_COMPUTE) != 0)
        compute(node, backend.masks, backend.threads);
    });
  });
  return done ? GGML_STATUS_SUCCESS : GGML_STATUS_FAILED;
}

/// Its parameters after the graph differ between releases.
template <class... Unused>
void graph_optimize(ggml_backend_t handle, ggml_cgraph* graph, Unused... /*unused*/) {
  succeeds("masks will be read for each layer", [&] {
    for_each_attention(graph,
                       [&](const ggml_tensor& node) { backend_of(handle).masks.schedule(node); });
  });
}

void set_threads(ggml_backend_t handle, int count) {
  backend_of(handle).threads.count = std::clamp<std::int64_t>(count, 1, kMaxThreads);
}

ggml_backend_t new_backend(ggml_backend_dev_t device, const char* /*parameters*/) {
  static ggml_guid guid = {0x73, 0x69, 0x6e, 0x6b, 0x77, 0x65, 0x6c, 0x6c,
                           0x4b, 0xd1, 0x07, 0x9e, 0x2c, 0x58, 0xa3, 0xf6};
  auto* backend = new (std::nothrow) Backend;
  if (backend == nullptr) return nullptr;
  ggml_backend& handle = backend->handle;
  handle.guid = &guid;
  handle.iface.get_name = [](ggml_backend_t) { return kName; };
  handle.iface.free = [](ggml_backend_t own) { delete &backend_of(own); };
  handle.iface.graph_compute = graph_compute;
  handle.iface.graph_optimize = graph_optimize;
  handle.device = device;
  handle.context = backend;
  return &handle;
}

bool supports_op(ggml_backend_dev_t /*device*/, const ggml_tensor* node) {
  constexpr std::array kNoWork{GGML_OP_NONE, GGML_OP_RESHAPE, GGML_OP_VIEW, GGML_OP_PERMUTE,
                               GGML_OP_TRANSPOSE};
  return std::ranges::count(kNoWork, node->op) > 0 || claims(*node);
}

const char* describe(ggml_backend_dev_t /*device*/) {
  static const std::string kDescription = "sinkwell's attention (" + info().isa + ")";
  return kDescription.c_str();
}

ggml_backend_device make_device(ggml_backend_reg_t registry) {
  ggml_backend_device device{};
  device.iface.get_name = [](ggml_backend_dev_t) { return kName; };
  device.iface.get_description = describe;
  device.iface.get_memory = [](ggml_backend_dev_t, std::size_t* free, std::size_t* total) {
    *free = *total = 0;
  };
  device.iface.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_ACCEL; };
  device.iface.get_props = [](ggml_backend_dev_t own, ggml_backend_dev_props* props) {
    *props = {};
    props->name = kName;
    props->description = describe(own);
    props->type = GGML_BACKEND_DEVICE_TYPE_ACCEL;
  };
  device.iface.init_backend = new_backend;
  device.iface.get_buffer_type = [](ggml_backend_dev_t) { return host.cpu_buffer_type(); };
  device.iface.supports_op = supports_op;
  device.iface.supports_buft = [](ggml_backend_dev_t, ggml_backend_buffer_type_t type) {
    return host.is_host(type);
  };
  device.reg = registry;
  return device;
}

ggml_backend_reg make_registry() {
  ggml_backend_reg registry{};
  registry.api_version = GGML_BACKEND_API_VERSION;
  registry.iface.get_name = [](ggml_backend_reg_t) { return kName; };
  registry.iface.get_device_count = [](ggml_backend_reg_t) { return std::size_t{1}; };
  registry.iface.get_device = [](ggml_backend_reg_t own, std::size_t) {
    static ggml_backend_device device = make_device(own);
    return &device;
  };
  registry.iface.get_proc_address = [](ggml_backend_reg_t, const char* name) {
    const bool known = std::string_view(name) == "ggml_backend_set_n_threads";
    return known ? reinterpret_cast<void*>(&set_threads) : nullptr;
  };
  return registry;
}

}  // namespace
}  // namespace sinkwell::ggml

/// Null leaves ggml as it was.
extern "C" __attribute__((visibility("default"))) ggml_backend_reg_t ggml_backend_init() {
  using namespace sinkwell::ggml;
  const void* caller = __builtin_return_address(0);
  const bool usable = succeeds("the back end is not in use", [&] {
    host = find_host(caller);
    describe(nullptr);  // Chooses the kernel, which a wrong SINKWELL_ISA makes impossible.
  });
  static ggml_backend_reg registry = make_registry();
  return usable ? &registry : nullptr;
}
