#include "sinkwell/cache.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>

#include <string>
#include <vector>

#include "arguments.h"
#include "bindings.h"
#include "sinkwell/error.h"

namespace sinkwell::python {
namespace {

Device to_device(nb::handle object) {
  const nb::str name(object);  // also reads a torch.device
  if (text_of(name) != "cpu") {
    throw DeviceError(std::string("Cache: device is ") + nb::repr(object).c_str() +
                      ", but the only device of this build is 'cpu'.");
  }
  return Device::cpu;
}

void make_cache(Cache* self, nb::handle layers, nb::handle max_forward, nb::handle rewind,
                nb::handle max_bytes, nb::handle device) {
  if (!nb::isinstance<nb::iterable>(layers)) {
    refuse_object("Cache: layers", layers, "a list with a Layer or None for each layer");
  }
  std::vector<std::optional<Layer>> specs;
  for (const nb::handle layer : layers) {
    specs.push_back(layer.is_none() ? std::nullopt : std::optional(to_layer(layer)));
  }
  new (self)
      Cache(specs, {.max_forward = unless_none(to_integer, "Cache: max_forward", max_forward),
                    .rewind = to_integer("Cache: rewind", rewind),
                    .max_bytes = unless_none(to_integer, "Cache: max_bytes", max_bytes),
                    .device = to_device(device)});
}

/// The items of a mapping from sequences to token counts.
class Entries {
 public:
  explicit Entries(nb::handle tokens) {
    if (!nb::isinstance<nb::dict>(tokens) && !nb::hasattr(tokens, "items")) {
      refuse_object("tokens", tokens, "a dict from sequences to token counts, such as {a: 1}");
    }
    items_ = nb::steal(PyMapping_Items(tokens.ptr()));
    if (!items_.is_valid()) throw nb::python_error();
    for (const nb::handle item : items_) {
      entries_.push_back({to_instance<Sequence>("A key of tokens", item[0], "a Sequence"),
                          to_integer("A token count", item[1])});
    }
  }

  [[nodiscard]] std::span<const StepEntry> span() const { return entries_; }

 private:
  nb::object items_;  // keeps the sequences alive
  std::vector<StepEntry> entries_;
};

nb::object positions(const Step& step) {
  const std::vector<std::int64_t> values = step.positions();
  const nb::ndarray<nb::numpy, const std::int64_t> view(values.data(), {values.size()});
  return nb::module_::import_("numpy").attr("array")(nb::cast(view, nb::rv_policy::reference));
}

Step& enter(Step& step) {
  if (!step.is_open()) throw StateError("with: the step has ended. Begin another with Cache.step.");
  return step;
}

void leave(Step& step, nb::handle raised, nb::handle /*value*/, nb::handle /*traceback*/) {
  if (!step.is_open()) return;
  if (!raised.is_none()) {
    step.abort();
    return;
  }
  try {
    step.commit();
  } catch (const StateError&) {
    step.abort();
    throw;
  }
}

void bind_sequence(nb::module_& module) {
  nb::class_<Sequence>(module, "Sequence", nb::is_weak_referenceable(),
                       "One stream of tokens, from Cache.new_sequence or Sequence.fork.")
      .def_prop_ro("length", &Sequence::length, "Tokens committed so far.")
      .def_prop_ro("rewindable", &Sequence::rewindable, "The most that rewind accepts now.")
      .def(
          "rewind",
          [](Sequence& self, nb::handle tokens) {
            self.rewind(to_integer("rewind: tokens", tokens));
          },
          nb::arg("tokens").none(), "Forget the last tokens.")
      .def("fork", &Sequence::fork, "An independent sequence that shares this one's pages.")
      .def("free", &Sequence::free, "Give the pages back now, without waiting for collection.");
}

void bind_step(nb::module_& module) {
  nb::class_<Step>(module, "Step", "One forward pass, from Cache.step.")
      .def_prop_ro("positions", positions, "The position of each token, as int64.")
      .def("commit", &Step::commit, "Make the tokens part of their sequences.")
      .def("abort", &Step::abort, "Leave every sequence as it was before the step.")
      .def("__enter__", enter, nb::rv_policy::reference)
      .def("__exit__", leave, nb::arg().none(), nb::arg().none(), nb::arg().none());
}

}  // namespace

void bind_cache(nb::module_& module) {
  bind_sequence(module);
  bind_step(module);
  nb::class_<Cache>(module, "Cache", nb::is_weak_referenceable(),
                    "The layers of one model, and a pool of pages for its sequences.")
      .def("__init__", make_cache, nb::arg("layers").none(), nb::kw_only(),
           nb::arg("max_forward") = nb::none(), nb::arg("rewind").none() = 0,
           nb::arg("max_bytes") = nb::none(), nb::arg("device").none() = "cpu")
      .def("new_sequence", &Cache::new_sequence, "An empty sequence.")
      .def(
          "step", [](Cache& self, nb::handle tokens) { return self.step(Entries(tokens).span()); },
          nb::arg("tokens").none(), "Begin a step: check the limits and reserve every page.")
      .def(
          "bytes_needed",
          [](const Cache& self, nb::handle tokens) {
            return self.bytes_needed(Entries(tokens).span());
          },
          nb::arg("tokens").none(), "What such a step would add to bytes_in_use while it is open.")
      .def_prop_ro("bytes_in_use", &Cache::bytes_in_use, "Live pages, shared ones once.")
      .def_prop_ro("bytes_available", &Cache::bytes_available,
                   "What max_bytes leaves, or None without it.");
}

}  // namespace sinkwell::python
