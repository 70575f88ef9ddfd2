#include "sinkwell/sizing.h"

#include "arguments.h"
#include "bindings.h"

namespace sinkwell::python {
namespace {

Usage to_usage(nb::handle context, nb::handle sequences, nb::handle rewind, nb::handle device) {
  return {.context = to_integer("context", context),
          .sequences = to_integer("sequences", sequences),
          .rewind = to_integer("rewind", rewind),
          .device = to_device(device).kind};
}

std::int64_t peak(nb::handle layers, nb::handle context, nb::handle sequences,
                  nb::handle max_forward, nb::handle rewind, nb::handle device) {
  return peak_bytes(to_layers(layers), to_usage(context, sequences, rewind, device),
                    unless_none(to_integer, "max_forward", max_forward));
}

std::int64_t longest(nb::handle layers, nb::handle max_bytes, nb::handle context,
                     nb::handle sequences, nb::handle rewind, nb::handle device) {
  return longest_forward(to_layers(layers), to_usage(context, sequences, rewind, device),
                         to_integer("max_bytes", max_bytes));
}

nb::list split(nb::handle layers, nb::handle weights) {
  const auto numbers =
      to_list(to_number, "split_layers: weights", weights, "a list of numbers", kMaxLayers);
  nb::list ranges;
  for (const auto [begin, end] : split_layers(to_layers(layers), numbers)) {
    ranges.append(nb::module_::import_("builtins").attr("range")(begin, end));
  }
  return ranges;
}

}  // namespace

void bind_sizing(nb::module_& module) {
  module.def("peak_bytes", peak, nb::arg("layers").none(), nb::kw_only(), nb::arg("context").none(),
             nb::arg("sequences").none() = 1, nb::arg("max_forward") = nb::none(),
             nb::arg("rewind").none() = 0, nb::arg("device").none() = "cpu",
             "The most that bytes_in_use can reach.");
  module.def("longest_forward", longest, nb::arg("layers").none(), nb::arg("max_bytes").none(),
             nb::kw_only(), nb::arg("context").none(), nb::arg("sequences").none() = 1,
             nb::arg("rewind").none() = 0, nb::arg("device").none() = "cpu",
             "The largest max_forward whose peak_bytes is within max_bytes, or 0.");
  module.def("split_layers", split, nb::arg("layers").none(), nb::arg("weights").none(),
             "One range of layers for each weight. Layers that share stay with their owner.");
}

}  // namespace sinkwell::python
