#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "bindings.h"
#include "sinkwell/runtime.h"

namespace sinkwell::python {
namespace {

nb::dict describe() {
  const Info facts = info();
  nb::dict result;
  result["version"] = facts.version;
  result["isa"] = facts.isa;
  result["isas"] = facts.isas;
  result["threads"] = facts.threads;
  result["threading"] = facts.threading;
  result["cuda_kernel"] = facts.cuda_kernel;
  result["cuda_kernels"] = facts.cuda_kernels;
  result["xpu_kernel"] = facts.xpu_kernel;
  return result;
}

void bind_runtime(nb::module_& module) {
  module.def("info", describe, "The version, the kernel in use, those available, and the threads.");
  module.def(
      "set_threads",
      [](nb::handle threads) {
        set_threads(unless_none(to_integer, "set_threads: the count", threads));
      },
      nb::arg("threads").none(), "Set the process's thread count. None restores the default.");
}

}  // namespace
}  // namespace sinkwell::python

NB_MODULE(_core, module) {  // NOLINT: nanobind's macro
  using namespace sinkwell::python;
  // A cache that is still alive when the interpreter exits is not the user's mistake.
  nb::set_leak_warnings(false);
  bind_errors();
  bind_layer(module);
  bind_cache(module);
  bind_with_step(module);
  bind_replay(module);
  bind_attention(module);
  bind_borrowed(module);
  bind_flash(module);
  bind_packed(module);
  bind_prefix(module);
  bind_transfers(module);
  bind_ring(module);
  bind_saved(module);
  bind_sizing(module);
  bind_runtime(module);
}
