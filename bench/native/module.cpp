// This module links a copy of the library of its own. It works on the caches and sequences that
// sinkwell._core makes, so the two must come from one build.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>

#include "bandwidth.h"
#include "core/parallel.h"
#include "core/refusal.h"
#include "history.h"
#include "peaks.h"
#include "ready_batch.h"
#include "sinkwell/sinkwell.h"

namespace sinkwell::bench {
namespace {

namespace nb = nanobind;

template <class Element, int Axes>
using Array = nb::ndarray<Element, nb::ndim<Axes>, nb::c_contig, nb::device::cpu>;
using Tokens = Array<float, 3>;

std::uint64_t read_words(const ReadLoop& loop, const Array<const std::uint64_t, 1>& words,
                         Index distance, int threads) {
  return read_chunks(loop, {words.data(), words.size()}, distance, threads);
}

nb::bytes run_peak(const Peak& peak, const nb::bytes& given, Index rounds, Index tasks,
                   int threads) {
  Factors factors;
  if (given.size() != factors.size() || rounds < 1) {
    refuse("Peak.run: needs ", factors.size(), " bytes of factors, and at least one round.");
  }
  std::memcpy(factors.data(), given.c_str(), factors.size());
  Sums first{};
  parallel_for(tasks, threads, [&](Index task, int /*worker*/) {
    Sums sums;
    peak.loop(factors, rounds, task == 0 ? first : sums);
  });
  return nb::bytes(first.data(), first.size());
}

template <class Floats>
auto view(const Floats& array) {
  constexpr std::size_t kAxes = std::is_same_v<Floats, Tokens> ? 3 : 4;
  std::array<Index, kAxes> shape{};
  std::copy_n(array.shape_ptr(), kAxes, shape.begin());
  return BasicTensor<void, kAxes>::dense(array.data(), DType::f32, shape);
}

void run_decodes(const Tokens& query, const Array<float, 4>& keys, const Array<float, 4>& values,
                 const Array<const std::int32_t, 1>& lengths,
                 const Array<const std::int32_t, 2>& table, const Tokens& out, Index calls) {
  run_ready_batch(view(query), view(keys), view(values), {lengths.data(), lengths.size()},
                  {table.data(), table.size()}, view(out), calls);
}

/// What a C++ engine does for each token, through the public interface alone.
void run_steps(Cache& cache, Sequence& sequence, Index steps, Index layers, const Tokens& query,
               const Tokens& key, const Tokens& value, const Tokens& out,
               const std::optional<Array<const float, 1>>& sinks) {
  const Index tokens = view(query).shape[0];
  std::optional<std::span<const float>> logits;
  if (sinks) logits.emplace(sinks->data(), sinks->size());
  for (Index i = 0; i < steps; ++i) {
    Step step = cache.step({{sequence, tokens}});
    for (Index layer = 0; layer < layers; ++layer) {
      attention({.step = step,
                 .layer = layer,
                 .query = view(query),
                 .key = view(key),
                 .value = view(value),
                 .out = view(out),
                 .sinks = logits});
    }
    step.commit();
    sequence.rewind(tokens);
  }
}

void bind(nb::module_& module) {
  nb::module_::import_("sinkwell._core");
  nb::class_<Peak>(module, "Peak")
      .def_ro("name", &Peak::name)
      .def_ro("factors", &Peak::factors)
      .def_ro("on_tiles", &Peak::on_tiles)
      .def_ro("operations", &Peak::operations)
      .def("run", run_peak);
  module.def("peaks", available_peaks);
  module.attr("FACTOR_BYTES") = sizeof(Factors);
  module.attr("CHUNK_WORDS") = kChunkWords;
  nb::class_<ReadLoop>(module, "ReadLoop")
      .def_ro("streams", &ReadLoop::streams)
      .def_ro("lines", &ReadLoop::lines)
      .def_ro("hint", &ReadLoop::hint)
      .def("run", read_words);
  module.def("read_loops", read_loops);
  module.def("copy_history", copy_history);
  module.def("set_threads", set_threads);
  module.def("run_decodes", run_decodes);
  module.def("run_steps", run_steps, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg(), nb::arg(), nb::arg().noconvert(), nb::arg().none());
}

}  // namespace
}  // namespace sinkwell::bench

NB_MODULE(_native, module) { sinkwell::bench::bind(module); }  // NOLINT: nanobind's macro
