// What sinkwell._prefixes moves pages with.
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <new>
#include <shared_mutex>
#include <tuple>

#include "arguments.h"
#include "bindings.h"
#include "gil.h"
#include "held_bytes.h"
#include "sinkwell/detail/transfers.h"
#include "text.h"

namespace sinkwell::python {
namespace {

using detail::Copied;
using detail::PageRun;
using detail::Transfer;
using detail::Transfers;
using Run = std::tuple<std::int64_t, std::int64_t, std::int64_t>;

/// Copies share it, and a fork waits for them: the child would wait for ever for a borrowed page.
std::shared_mutex& fork_guard() {
  static std::shared_mutex guard;
  return guard;
}

Run from_run(PageRun run) { return {run.group, run.begin, run.end}; }

std::vector<Run> from_runs(const std::vector<PageRun>& runs) {
  std::vector<Run> tuples(runs.size());
  std::ranges::transform(runs, tuples.begin(), from_run);
  return tuples;
}

detail::Wanted wanted(const Text& text, std::size_t length, std::int64_t oldest_query, bool whole) {
  const std::span tokens(text.tokens);
  return {tokens.first(std::min(length, tokens.size())), text.name_space, oldest_query, whole};
}

/// `front`, the run's bytes and the CRC-32 of both, or else why not. Python could not join them
/// without a copy under the GIL.
nb::object copy_out(const Transfer& self, std::size_t run, const nb::bytes& front,
                    std::size_t size) {
  std::uint32_t crc = 0;
  const std::size_t body = front.size() + size;
  nb::object entry =
      nb::steal(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(body + sizeof crc)));
  if (!entry.is_valid()) throw nb::python_error();
  auto* first = reinterpret_cast<std::byte*>(PyBytes_AsString(entry.ptr()));
  const std::span rows(first + front.size(), size);
  std::memcpy(first, front.data(), front.size());
  const Copied outcome = [&] {
    const WithoutGil unlocked;
    const std::shared_lock no_fork(fork_guard());
    const Copied copied = self.copy_out(run, rows);
    if (copied == Copied::done) crc = detail::checksum({first, body});
    return copied;
  }();
  std::memcpy(first + body, &crc, sizeof crc);
  return outcome == Copied::done ? entry : nb::cast(outcome);
}

Copied copy_in(Transfer& self, std::size_t run, nb::handle from) {
  const HeldBytes bytes("a run", from, "bytes");
  const WithoutGil unlocked;
  const std::shared_lock no_fork(fork_guard());
  return self.copy_in(run, bytes.span());
}

nb::object state_of(const Transfer& self) {
  std::vector<std::byte> state;
  if (!self.read_state(state)) return nb::none();
  return nb::bytes(state.data(), state.size());
}

std::uint32_t checksum(nb::handle given) {
  const HeldBytes bytes("an entry", given, "bytes");
  const WithoutGil unlocked;
  return detail::checksum(bytes.span());
}

void bind_transfer(nb::module_& module) {
  nb::enum_<Copied>(module, "Copied")
      .value("done", Copied::done)
      .value("evicted", Copied::evicted)
      .value("being_written", Copied::being_written);
  nb::class_<Transfer>(module, "Transfer")
      .def_prop_ro("length", &Transfer::length)
      .def_prop_ro("oldest_query", &Transfer::oldest_query)
      .def("runs", [](const Transfer& self) { return from_runs(self.runs()); })
      .def("state", state_of)
      .def("copy_out", copy_out)
      .def("copy_in", copy_in)
      .def("publish", &Transfer::publish)
      .def("take_sequence", &Transfer::take_sequence);
}

}  // namespace

void bind_transfers(nb::module_& module) {
  pthread_atfork([] { fork_guard().lock(); }, [] { fork_guard().unlock(); },
                 [] { new (&fork_guard()) std::shared_mutex; });
  bind_transfer(module);
  module.def("checksum", checksum);
  nb::class_<Transfers>(module, "Transfers")
      .def(nb::init<const PrefixIndex&>())
      .def("layers", &Transfers::layers)
      .def_prop_ro("groups", &Transfers::groups)
      .def("page_at", [](const Transfers& self, std::int64_t group,
                         std::int64_t position) { return from_run(self.page_at(group, position)); })
      .def("bytes_of",
           [](const Transfers& self, Run run) {
             return self.bytes_of({std::get<0>(run), std::get<1>(run), std::get<2>(run)});
           })
      .def("from_checkpoints",
           [](const Transfers& self, const Text& text) {
             return self.from_checkpoints(text.tokens, text.name_space);
           })
      .def(
          "from_sequence",
          [](const Transfers& self, nb::handle sequence, const Text& text) {
            return self.from_sequence(
                to_instance<Sequence>("swap_out: sequence", sequence, "a Sequence"), text.tokens,
                text.name_space);
          },
          nb::arg("sequence").none(), nb::arg("text"))
      .def("plan",
           [](const Transfers& self, const Text& text, std::size_t length,
              std::int64_t oldest_query, bool whole) {
             const detail::LoadPlan plan = self.plan(wanted(text, length, oldest_query, whole));
             return nb::make_tuple(from_runs(plan.missing), plan.bytes, plan.fits);
           })
      .def("to_checkpoint",
           [](const Transfers& self, const Text& text, std::size_t length, bool whole,
              nb::handle state) {
             const HeldBytes bytes("a state", state, "bytes");
             const auto last = static_cast<std::int64_t>(length) - 1;
             return self.to_checkpoint(wanted(text, length, last, whole), bytes.span());
           })
      .def("to_sequence", [](const Transfers& self, const Text& text, std::int64_t oldest_query) {
        return self.to_sequence(wanted(text, text.tokens.size(), oldest_query, false));
      });
}

}  // namespace sinkwell::python
