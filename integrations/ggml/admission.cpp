#include "admission.h"

#include <cstdlib>
#include <stdexcept>
#include <string>

#include "isolated.h"
#include "sinkwell/runtime.h"
#include "trial.h"

namespace sinkwell::ggml {
namespace {

bool on_trial = false;

/// By its name: asked for its kind, a GPU may call its driver, which does not survive a fork.
/// A program whose CPU back end is a plug-in too may load sinkwell's first.
Handle cpu_device(const Library& ggml) {
  const auto find = [&] { return ggml.call<Handle>("ggml_backend_dev_by_name", "CPU"); };
  if (find() == nullptr) {
    unsetenv("GGML_BACKEND_PATH");
    ggml.call("ggml_backend_load_all");
  }
  if (find() == nullptr) throw std::runtime_error("it has no CPU back end to compare with");
  return find();
}

Interface examine(const Library& ggml) {
  on_trial = true;
  setenv("GGML_NO_BACKTRACE", "1", 1);  // A failed assertion would start a debugger.
  // The program's logger may need a lock that another thread held at the fork, such as Python's.
  ggml.call("ggml_log_set", Handle{}, Handle{});
  Handle cpu = cpu_device(ggml);
  const Interface learnt{learn_tables(ggml, cpu), learn_node_format(ggml)};
  compare_with_cpu(ggml, Host(ggml, learnt), cpu);
  return learnt;
}

std::string name_of(const Library& ggml) {
  if (ggml.address_of("ggml_version") == nullptr) return "this ggml";
  return std::string("ggml ") + ggml.call<const char*>("ggml_version");
}

}  // namespace

Host admit(const Library& ggml) {
  static_cast<void>(info());  // Chooses the kernel, which a wrong SINKWELL_ISA makes impossible.
  try {
    return {ggml, isolated([&] { return examine(ggml); })};
  } catch (const std::runtime_error& reason) {
    throw std::runtime_error("sinkwell " + info().version + " cannot work in " + name_of(ggml) +
                             ": " + reason.what());
  }
}

bool is_on_trial() { return on_trial; }

}  // namespace sinkwell::ggml
