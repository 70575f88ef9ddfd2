#include "sinkwell/saved.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <cerrno>
#include <string>
#include <system_error>

#include "arguments.h"
#include "bindings.h"
#include "gil.h"
#include "held_bytes.h"
#include "within_memory.h"

namespace sinkwell::python {
namespace {

Metadata to_metadata(nb::handle given) {
  Metadata metadata;
  if (given.is_none()) return metadata;
  for (const auto& [key, value] : to_pairs("metadata", given, "a dict of strings")) {
    metadata[to_text("A key of metadata", key)] = to_text("A value of metadata", value);
  }
  return metadata;
}

/// Calls `use(name)` without the GIL, and raises the system's errors as `open` would.
template <class Use>
auto with_path(nb::handle path, const Use& use) {
  const std::string name = to_path("path", path);
  const nb::object plain = nb::module_::import_("os").attr("fspath")(path);
  try {
    const WithoutGil unlocked;
    return use(name);
  } catch (const std::system_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrnoWithFilenameObject(PyExc_OSError, plain.ptr());
    throw nb::python_error();
  }
}

/// Calls `read` with a path or with bytes, without the GIL.
template <class Read>
auto with_source(nb::handle source, const Read& read) {
  if (is_path(source)) return with_path(source, read);
  const HeldBytes bytes("source", source, "a path, or a file's bytes");
  const WithoutGil unlocked;
  return read(bytes.span());
}

void save(const Sequence& self, nb::handle path, nb::handle given) {
  if (!is_path(path))
    refuse_object("save: path", path, "a str or a Path. For a buffer, use to_bytes");
  const Metadata metadata = to_metadata(given);
  with_path(path, [&](const std::string& name) { self.save(name, metadata); });
}

nb::bytes to_bytes(const Sequence& self, nb::handle given) {
  const Metadata metadata = to_metadata(given);
  return within_memory("to_bytes", [&] {
    const std::vector<std::byte> file = [&] {
      const WithoutGil unlocked;
      return self.to_bytes(metadata);
    }();
    const nb::object bytes = nb::steal(
        PyBytes_FromStringAndSize(reinterpret_cast<const char*>(file.data()), std::ssize(file)));
    if (!bytes.is_valid()) throw nb::python_error();
    return nb::borrow<nb::bytes>(bytes);
  });
}

nb::object load(Cache& self, nb::handle source, nb::handle return_metadata) {
  const bool both = to_flag("load: return_metadata", return_metadata);
  Metadata metadata;
  const nb::object sequence =
      nb::cast(with_source(source, [&](const auto& from) { return self.load(from, &metadata); }));
  return both ? nb::make_tuple(sequence, metadata) : sequence;
}

nb::object inspect(nb::handle source) {
  const SavedInfo info = with_source(source, [](const auto& from) { return inspect_saved(from); });
  nb::list layers;
  for (const auto& layer : info.layers) layers.append(layer ? from_layer(*layer) : nb::none());
  return nb::module_::import_("sinkwell._saved")
      .attr("SavedInfo")(layers, info.length, info.rewindable, info.metadata);
}

}  // namespace

void bind_saved(nb::module_& module) {
  nb::borrow<nb::class_<Sequence>>(nb::type<Sequence>())
      .def("save", save, nb::arg("path").none(), nb::kw_only(), nb::arg("metadata") = nb::none(),
           "Write a safetensors file. An older one is replaced whole or not at all.")
      .def("to_bytes", to_bytes, nb::kw_only(), nb::arg("metadata") = nb::none(),
           "What save would write.");
  nb::borrow<nb::class_<Cache>>(nb::type<Cache>())
      .def("load", load, nb::arg("source").none(), nb::kw_only(),
           nb::arg("return_metadata").none() = false,
           "A new sequence from a path or from bytes that a cache with equal layers saved.");
  module.def("inspect_saved", inspect, nb::arg("source").none(),
             "The layers, length and metadata of a saved sequence, from its header alone.");
}

}  // namespace sinkwell::python
