#include "backend.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <new>
#include <span>
#include <string>
#include <string_view>

#include "flash_attention.h"
#include "sinkwell/runtime.h"

namespace sinkwell::ggml {
namespace {

/// What one of ggml's contexts keeps.
struct Backend {
  explicit Backend(const Host& given) : host(given) {}

  Registry::Object<Backend> object{{}, this};
  const Host& host;
  SharedMasks masks{host};
  Threads threads;
};

using BackendObject = Registry::Object<Backend>;
using Device = Registry::Object<const Host>;

template <class Function>
void* word(Function* function) {
  return reinterpret_cast<void*>(function);
}

const char* name(Handle /*any*/) { return kName; }

/// The others among the nodes that a back end is handed are views, which need no work.
template <class Use>
void for_each_attention(const Host& host, Handle graph, const Use& use) {
  for (const Node* node : std::span(host.graph_nodes(graph), host.node_count(graph))) {
    if (node->op == host.nodes.attention) use(*node);
  }
}

int compute_graph(BackendObject* object, Handle graph) {
  Backend& backend = *object->owner;
  const std::int32_t wanted = backend.host.nodes.compute_flags;
  const bool done = succeeds("FLASH_ATTN_EXT failed", [&] {
    for_each_attention(backend.host, graph, [&](const Node& node) {
      if ((node.flags & wanted) == wanted) compute(node, backend.masks, backend.threads);
    });
  });
  return done ? kSucceeded : kFailed;
}

/// Some releases pass more arguments after the graph.
void preview_graph(BackendObject* object, Handle graph) {
  Backend& backend = *object->owner;
  succeeds("masks will be read for each layer", [&] {
    for_each_attention(backend.host, graph,
                       [&](const Node& node) { backend.masks.schedule(node); });
  });
}

void set_threads(BackendObject* object, int count) {
  object->owner->threads.count = std::clamp<std::int64_t>(count, 1, kMaxThreads);
}

Handle new_backend(Device* device, const char* /*parameters*/) {
  static std::array<std::uint8_t, 16> guid{0x73, 0x69, 0x6e, 0x6b, 0x77, 0x65, 0x6c, 0x6c,
                                           0x4b, 0xd1, 0x07, 0x9e, 0x2c, 0x58, 0xa3, 0xf6};
  auto* backend = new (std::nothrow) Backend(*device->owner);
  if (backend == nullptr) return nullptr;
  const auto& at = backend->host.tables.backend;
  Table& table = backend->object.table;
  table[at.guid] = guid.data();
  table[at.name] = word(name);
  table[at.free] = word(+[](BackendObject* own) { delete own->owner; });
  table[at.compute] = word(compute_graph);
  if (at.preview) table[*at.preview] = word(preview_graph);
  table[at.device] = device;
  return &backend->object;
}

bool supports_op(Device* device, const Node* node) {
  const NodeFormat& format = device->owner->nodes;
  return std::ranges::count(format.without_work, node->op) > 0 || claims(format, *node);
}

const char* describe(Device* /*device*/) {
  static const std::string kDescription = "sinkwell's attention (" + info().isa + ")";
  return kDescription.c_str();
}

int kind(Device* device) { return accelerator_kind(device->owner->tables.api_version); }

void fill_device(Device& device, Handle registry) {
  const auto& at = device.owner->tables.device;
  Table& table = device.table;
  table[at.name] = word(name);
  table[at.description] = word(describe);
  table[at.memory] = word(+[](Device*, std::size_t* free, std::size_t* all) { *free = *all = 0; });
  table[at.kind] = word(kind);
  table[at.properties] = word(+[](Device* own, DeviceProperties* properties) {
    properties->name = kName;
    properties->description = describe(own);
    properties->kind = kind(own);
  });
  table[at.new_backend] = word(new_backend);
  table[at.buffer_type] = word(+[](Device* own) { return own->owner->cpu_buffer_type(); });
  table[at.supports_op] = word(supports_op);
  table[at.supports_buffer_type] =
      word(+[](Device* own, Handle type) { return own->owner->is_host(type); });
  table[at.registry] = registry;
}

}  // namespace

Registry::Registry(const Host& host) : host_(host) {
  fill_device(device_, handle());
  const auto& at = host.tables.registry;
  Table& table = registry_.table;
  std::memcpy(static_cast<void*>(table.data()), &host.tables.api_version, sizeof(int));
  table[at.name] = word(name);
  table[at.device_count] = word(+[](Handle) { return std::size_t{1}; });
  table[at.device] = word(+[](Object<Registry>* own, std::size_t) { return &own->owner->device_; });
  table[at.function] = word(+[](Handle, const char* wanted) {
    return std::string_view(wanted) == kSetThreads ? word(set_threads) : nullptr;
  });
}

}  // namespace sinkwell::ggml
