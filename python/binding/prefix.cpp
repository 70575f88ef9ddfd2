// The part of `sinkwell.PrefixIndex` that lies in memory.
#include "sinkwell/prefix.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "arguments.h"
#include "bindings.h"
#include "classes.h"
#include "held_bytes.h"
#include "text.h"

namespace sinkwell::python {
namespace {

void make_text(nb::pointer_and_handle<Text> self, nb::handle tokens, nb::handle name_space) {
  initialise(self, Text{to_list(to_integer, "tokens", tokens, "a list of integers"),
                        to_text("namespace", name_space)});
}

/// Its first tokens, with zeros after them if it has too few.
Text resized(const Text& self, std::size_t length) {
  Text text = self;
  text.tokens.resize(length);
  return text;
}

nb::tuple text_to_bytes(const Text& self) {
  return nb::make_tuple(nb::bytes(self.name_space.data(), self.name_space.size()),
                        nb::bytes(self.tokens.data(), std::span(self.tokens).size_bytes()));
}

void make_index(nb::pointer_and_handle<PrefixIndex> self, nb::handle cache, nb::handle interval,
                nb::handle max_bytes, nb::handle stateful) {
  initialise(self,
             PrefixIndex(to_instance<Cache>("PrefixIndex: cache", cache, "a Cache"),
                         {.interval = unless_none(to_integer, "PrefixIndex: interval", interval),
                          .max_bytes = unless_none(to_integer, "PrefixIndex: max_bytes", max_bytes),
                          .stateful = to_flag("PrefixIndex: stateful", stateful)}));
}

nb::object lookup(PrefixIndex& self, const Text& text, bool with_state) {
  std::vector<std::byte> state;
  Sequence sequence = self.lookup(text.tokens, text.name_space, with_state ? &state : nullptr);
  if (!with_state) return nb::cast(std::move(sequence));
  return nb::make_tuple(std::move(sequence), nb::bytes(state.data(), state.size()));
}

nb::tuple match(const PrefixIndex& self, const Text& text) {
  const PrefixMatch found = self.match(text.tokens, text.name_space);
  return nb::make_tuple(found.length, found.bytes_needed);
}

bool mark(PrefixIndex& self, nb::handle sequence, nb::handle length) {
  return self.mark(to_instance<Sequence>("mark: sequence", sequence, "a Sequence"),
                   to_integer("mark: length", length));
}

bool insert(PrefixIndex& self, nb::handle sequence, const Text& text, nb::handle state) {
  std::optional<HeldBytes> held;
  if (!state.is_none()) held.emplace("insert: state", state, "bytes, or a contiguous array");
  return self.insert(to_instance<Sequence>("insert: sequence", sequence, "a Sequence"), text.tokens,
                     text.name_space, held ? std::optional(held->span()) : std::nullopt);
}

nb::dict stats(const PrefixIndex& self) {
  const PrefixStats counts = self.stats();
  nb::dict result;
  result["lookups"] = counts.lookups;
  result["hits"] = counts.hits;
  result["hit_tokens"] = counts.hit_tokens;
  result["checkpoints"] = counts.checkpoints;
  result["evictions"] = counts.evictions;
  result["bytes"] = counts.bytes;
  result["idle_bytes"] = counts.idle_bytes;
  return result;
}

void bind_pin(nb::module_& module) {
  bind_handle<PrefixPin>(module, "PrefixPin",
                         "Keeps a prefix in memory until it is released or garbage-collected.",
                         "Pin the tokens again.")
      .def_prop_ro("length", &PrefixPin::length, "How many tokens it keeps. 0 once it is released.")
      .def("release", &PrefixPin::release, "Let the prefix give way again.")
      .def("__enter__", [](PrefixPin& self) { return nb::find(self); })
      .def("__exit__", [](PrefixPin& self, const nb::args& /*error*/) { self.release(); });
}

}  // namespace

void bind_prefix(nb::module_& module) {
  bind_pin(module);
  module.def(
      "to_flag", [](nb::handle name, nb::handle flag) { return to_flag(text_of(name), flag); },
      nb::arg("name"), nb::arg("flag").none());
  nb::class_<Text>(module, "Text")
      .def("__init__", make_text, nb::arg("tokens").none(), nb::arg("namespace").none())
      .def("__len__", [](const Text& self) { return self.tokens.size(); })
      .def("resized", resized)
      .def("to_bytes", text_to_bytes);
  nb::class_<PrefixIndex>(module, "Checkpoints")
      .def("__init__", make_index, nb::arg("cache").none(), nb::arg("interval").none(),
           nb::arg("max_bytes").none(), nb::arg("stateful").none())
      .def("lookup", lookup)
      .def("match", match)
      .def("pin", [](PrefixIndex& self,
                     const Text& text) { return self.pin(text.tokens, text.name_space); })
      .def("mark", mark, nb::arg("sequence").none(), nb::arg("length").none())
      .def("insert", insert, nb::arg("sequence").none(), nb::arg("text"), nb::arg("state").none())
      .def("clear", &PrefixIndex::clear)
      .def("stats", stats);
}

}  // namespace sinkwell::python
