#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <utility>

#include "sinkwell/error.h"

// What the bound classes have in common.
namespace sinkwell::python {

namespace nb = nanobind;

/// A class whose objects stand for memory in a cache, and so can be neither copied nor pickled.
template <class Bound>
nb::class_<Bound> bind_handle(nb::module_& module, const char* name, const char* doc,
                              const char* instead) {
  nb::class_<Bound> bound(module, name, doc, nb::is_final(), nb::is_weak_referenceable());
  bound.def("__reduce__", [name, instead](nb::handle /*self*/) {
    throw ArgumentError(std::string("A ") + name + " cannot be copied or pickled. " + instead);
  });
  return bound;
}

/// Ends an `__init__`. Reading its arguments has run the caller's code, which may have called it
/// too.
template <class Bound>
void initialise(nb::pointer_and_handle<Bound> self, Bound value) {
  if (nb::inst_ready(self.h)) throw StateError("__init__: this object has been made already.");
  new (self.p) Bound(std::move(value));
}

}  // namespace sinkwell::python
