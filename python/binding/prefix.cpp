#include "sinkwell/prefix.h"

#include <optional>
#include <vector>

#include "arguments.h"
#include "bindings.h"
#include "classes.h"
#include "held_bytes.h"

namespace sinkwell::python {
namespace {

void make_index(nb::pointer_and_handle<PrefixIndex> self, nb::handle cache, nb::handle interval,
                nb::handle max_bytes, nb::handle stateful) {
  initialise(self,
             PrefixIndex(to_instance<Cache>("PrefixIndex: cache", cache, "a Cache"),
                         {.interval = unless_none(to_integer, "PrefixIndex: interval", interval),
                          .max_bytes = unless_none(to_integer, "PrefixIndex: max_bytes", max_bytes),
                          .stateful = to_flag("PrefixIndex: stateful", stateful)}));
}

std::vector<std::int64_t> to_tokens(nb::handle tokens) {
  return to_list(to_integer, "tokens", tokens, "a list of integers");
}

nb::object lookup(PrefixIndex& self, nb::handle tokens, nb::handle name_space,
                  nb::handle return_state) {
  const bool both = to_flag("lookup: return_state", return_state);
  std::vector<std::byte> state;
  Sequence sequence =
      self.lookup(to_tokens(tokens), to_text("namespace", name_space), both ? &state : nullptr);
  if (!both) return nb::cast(std::move(sequence));
  return nb::make_tuple(std::move(sequence), nb::bytes(state.data(), state.size()));
}

bool mark(PrefixIndex& self, nb::handle sequence, nb::handle length) {
  return self.mark(to_instance<Sequence>("mark: sequence", sequence, "a Sequence"),
                   to_integer("mark: length", length));
}

bool insert(PrefixIndex& self, nb::handle sequence, nb::handle tokens, nb::handle name_space,
            nb::handle state) {
  std::optional<HeldBytes> held;
  if (!state.is_none()) held.emplace("insert: state", state, "bytes, or a contiguous array");
  return self.insert(to_instance<Sequence>("insert: sequence", sequence, "a Sequence"),
                     to_tokens(tokens), to_text("namespace", name_space),
                     held ? std::optional(held->span()) : std::nullopt);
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

}  // namespace

void bind_prefix(nb::module_& module) {
  bind_handle<PrefixIndex>(module, "PrefixIndex",
                           "Finds the longest prefix of a text that a cache has computed before.",
                           "Share this one, and save the sequences that it finds.")
      .def("__init__", make_index, nb::arg("cache").none(), nb::kw_only(),
           nb::arg("interval").none() = PrefixOptions{}.interval.value_or(0),
           nb::arg("max_bytes") = nb::none(), nb::arg("stateful").none() = false)
      .def("lookup", lookup, nb::arg("tokens").none(), nb::kw_only(),
           nb::arg("namespace").none() = "", nb::arg("return_state").none() = false,
           "A new sequence with the longest known prefix, short of the last token. May be empty.")
      .def("mark", mark, nb::arg("sequence").none(), nb::arg("length").none(),
           "Ask for a checkpoint at this length. False if that is too far behind.")
      .def("insert", insert, nb::arg("sequence").none(), nb::arg("tokens").none(), nb::kw_only(),
           nb::arg("namespace").none() = "", nb::arg("state") = nb::none(),
           "Say that the sequence starts with these tokens, so that lookups find them.")
      .def("clear", &PrefixIndex::clear, "Drop every checkpoint.")
      .def("stats", stats, "Counts of lookups, hits, checkpoints and bytes.");
}

}  // namespace sinkwell::python
