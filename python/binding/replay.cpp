// Steps in CUDA graphs.
#include "arguments.h"
#include "bindings.h"
#include "classes.h"
#include "gil.h"
#include "sinkwell/cache.h"

namespace sinkwell::python {
namespace {

void replay(Step& step, nb::handle given, nb::handle launch) {
  const auto& recording =
      to_instance<Recording>("replay: recording", given, "a Recording from Step.record");
  if (PyCallable_Check(launch.ptr()) == 0) {
    refuse_object("replay: launch", launch,
                  "a function that launches the graph, such as graph.replay");
  }
  // Never freed, since it would outlive the interpreter.
  static nb::handle cuda;
  if (!cuda) cuda = nb::module_::import_("sinkwell._torch_gpu").release();
  void* stream = to_address(cuda.attr("current_stream")(recording.device_index()));
  const WithoutGil unlocked;
  const auto run = [launch] {
    const nb::gil_scoped_acquire locked;
    launch();
  };
  step.replay(recording, run, stream);
}

}  // namespace

void bind_replay(nb::module_& module) {
  bind_handle<Recording>(
      module, "Recording",
      "What a CUDA graph reads of a step, from Step.record. Keep it with the graph.",
      "Record another step.");
  nb::borrow<nb::class_<Step>>(nb::type<Step>())
      .def("record", &Step::record, nb::call_guard<WithoutGil>(),
           "Have the calls of attention that follow go into a CUDA graph.")
      .def("replay", replay, nb::arg("recording").none(), nb::arg("launch").none(),
           "Attend the recording's layers by calling launch, which launches its graph.");
}

}  // namespace sinkwell::python
