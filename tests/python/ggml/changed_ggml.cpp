// A ggml that differs from the real one in the way that the variable CHANGE names. It is linked to
// the real one, and stands before a few of its functions.
#include <dlfcn.h>
#include <ggml-backend-impl.h>
#include <ggml.h>
#include <unistd.h>

#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>

#define REAL(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name))

namespace {

bool changed(std::string_view what) {
  const char* change = std::getenv("CHANGE");
  return change != nullptr && change == what;
}

/// Like CUDA's, it comes before the CPU, and cannot tell its kind in a forked child.
void add_gpu(ggml_backend_dev_t cpu) {
  static const pid_t kParent = getpid();
  static ggml_backend_device gpu = *cpu;
  gpu.iface.get_name = [](auto) { return "GPU"; };
  gpu.iface.get_type = [](auto) {
    GGML_ASSERT(getpid() == kParent);
    return GGML_BACKEND_DEVICE_TYPE_GPU;
  };
  ggml_backend_unload(cpu->reg);
  ggml_backend_device_register(&gpu);
  ggml_backend_register(cpu->reg);
}

}  // namespace

/// As ggml's own does it, so that the back end finds this library as its caller.
ggml_backend_reg_t ggml_backend_load(const char* path) {
  ggml_backend_dev_t cpu = ggml_backend_dev_by_name("CPU");
  if (changed("version")) cpu->reg->api_version = 99;
  if (changed("device function")) cpu->iface.event_free = [](auto, auto) {};
  if (changed("gpu")) add_gpu(cpu);
  void* init = dlsym(dlopen(path, RTLD_NOW), "ggml_backend_init");
  ggml_backend_reg_t registry = reinterpret_cast<ggml_backend_init_t>(init)();
  if (registry != nullptr) ggml_backend_register(registry);
  return registry;
}

void ggml_backend_dev_get_props(ggml_backend_dev_t device, ggml_backend_dev_props* props) {
  REAL(ggml_backend_dev_get_props)(device, props);
  if (changed("properties")) std::swap(props->name, props->description);
}

const char* ggml_type_name(ggml_type type) {
  return REAL(ggml_type_name)(changed("type number") && type == GGML_TYPE_Q8_0 ? GGML_TYPE_Q8_1
                                                                               : type);
}

/// With one more source, all that follows the sources lies a word further on.
ggml_tensor* ggml_view_1d(ggml_context* ctx, ggml_tensor* a, int64_t ne0, size_t offset) {
  ggml_tensor* view = REAL(ggml_view_1d)(ctx, a, ne0, offset);
  if (changed("tensor layout")) {
    auto* rest = reinterpret_cast<std::byte*>(view) + offsetof(ggml_tensor, view_src);
    std::memmove(rest + sizeof(void*), rest, 3 * sizeof(void*));
    view->view_src = nullptr;
  }
  return view;
}

ggml_tensor* ggml_flash_attn_ext(ggml_context* ctx, ggml_tensor* query, ggml_tensor* key,
                                 ggml_tensor* value, ggml_tensor* mask, float scale, float max_bias,
                                 float softcap) {
  if (changed("assertion")) GGML_ABORT("no longer allowed");
  if (changed("crash")) static_cast<void>(std::raise(SIGSEGV));
  if (changed("exit")) std::exit(0);
  if (changed("parameter order")) std::swap(max_bias, softcap);
  return REAL(ggml_flash_attn_ext)(ctx, query, key, value, mask, scale, max_bias, softcap);
}

/// The nodes look as ever, but the CPU takes one of their parts to mean something else.
ggml_status ggml_backend_graph_compute_async(ggml_backend_t backend, ggml_cgraph* graph) {
  if (backend->device == ggml_backend_dev_by_name("CPU")) {
    ggml_tensor* node = ggml_graph_node(graph, -1);
    auto* parameters = reinterpret_cast<float*>(node->op_params);
    if (changed("scale")) parameters[0] *= 1.1F;
    if (changed("slopes")) parameters[1] *= 2;
    if (changed("softcap")) parameters[2] *= 2;
    if (changed("sinks")) node->src[4] = nullptr;
    if (changed("rows") && node->src[5] != nullptr) static_cast<int*>(node->src[5]->data)[0] ^= 1;
  }
  return REAL(ggml_backend_graph_compute_async)(backend, graph);
}
