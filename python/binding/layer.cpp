#include "sinkwell/layer.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <string>
#include <vector>

#include "arguments.h"
#include "bindings.h"
#include "gil.h"

namespace sinkwell::python {
namespace {

void require_class(std::string_view name, nb::handle object, const char* type) {
  if (!nb::isinstance(object, nb::module_::import_("sinkwell._layer").attr(type))) {
    refuse_object(name, object, std::string("a sinkwell.") + type);
  }
}

Storage to_storage(nb::handle object) {
  for (std::size_t i = 0; i < kStorageNames.size(); ++i) {
    if (text_of(object) == kStorageNames[i]) return static_cast<Storage>(i);
  }
  std::string names;
  for (const std::string_view name : kStorageNames) names.append("'").append(name).append("', ");
  refuse_object("Layer: storage", object, names + "or a (key, value) pair of those");
}

StoragePair to_storage_pair(nb::handle object) {
  if (!nb::isinstance<nb::tuple>(object) || nb::len(object) != 2) return to_storage(object);
  return {to_storage(object[0]), to_storage(object[1])};
}

std::vector<double> to_numbers(std::string_view name, nb::handle object) {
  return to_list(to_number, name, object, "a list of numbers", kMaxHeadDim);
}

Rope to_rope(std::string_view name, nb::handle rope) {
  require_class(name, rope, "Rope");
  return {.theta = unless_none(to_number, "Rope: theta", rope.attr("theta")),
          .dims = unless_none(to_integer, "Rope: dims", rope.attr("dims")),
          .interleaved = to_flag("Rope: interleaved", rope.attr("interleaved")),
          .frequencies = unless_none(to_numbers, "Rope: frequencies", rope.attr("frequencies")),
          .magnitude = to_number("Rope: magnitude", rope.attr("magnitude"))};
}

using Positions = nb::ndarray<const std::int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Booleans = nb::ndarray<bool, nb::c_contig, nb::device::cpu>;

void fill_mask(nb::handle layer, const Positions& queries, const Positions& keys,
               const Booleans& visible) {
  const Layer spec = to_layer(layer);
  const WithoutGil unlocked;
  mask(spec, {queries.data(), queries.size()}, {keys.data(), keys.size()},
       {visible.data(), visible.size()});
}

}  // namespace

Layer to_layer(nb::handle layer) {
  require_class("A layer", layer, "Layer");
  return {.kv_heads = to_integer("Layer: kv_heads", layer.attr("kv_heads")),
          .head_dim = to_integer("Layer: head_dim", layer.attr("head_dim")),
          .value_dim = unless_none(to_integer, "Layer: value_dim", layer.attr("value_dim")),
          .values_in_keys = to_flag("Layer: values_in_keys", layer.attr("values_in_keys")),
          .window = unless_none(to_integer, "Layer: window", layer.attr("window")),
          .sink_tokens = to_integer("Layer: sink_tokens", layer.attr("sink_tokens")),
          .chunk = unless_none(to_integer, "Layer: chunk", layer.attr("chunk")),
          .storage = to_storage_pair(layer.attr("storage")),
          .rope = unless_none(to_rope, "Layer: rope", layer.attr("rope")),
          .streaming = to_flag("Layer: streaming", layer.attr("streaming")),
          .shares = unless_none(to_integer, "Layer: shares", layer.attr("shares")),
          .recall = unless_none(to_integer, "Layer: recall", layer.attr("recall"))};
}

nb::object from_layer(const Layer& layer) {
  using nb::literals::operator""_a;
  const nb::module_ types = nb::module_::import_("sinkwell._layer");
  nb::object rope = nb::none();
  if (const auto& own = layer.rope) {
    rope = types.attr("Rope")(own->theta, "dims"_a = own->dims, "interleaved"_a = own->interleaved,
                              "frequencies"_a = own->frequencies, "magnitude"_a = own->magnitude);
  }
  const auto [key, value] = layer.storage;
  const auto name = [](Storage of) {
    const std::string_view text = kStorageNames[static_cast<std::size_t>(of)];
    return nb::str(text.data(), text.size());
  };
  nb::object storage = name(key);
  if (key != value) storage = nb::make_tuple(name(key), name(value));
  return types.attr("Layer")(layer.kv_heads, layer.head_dim, "value_dim"_a = layer.value_dim,
                             "values_in_keys"_a = layer.values_in_keys, "window"_a = layer.window,
                             "sink_tokens"_a = layer.sink_tokens, "chunk"_a = layer.chunk,
                             "storage"_a = storage, "rope"_a = rope,
                             "streaming"_a = layer.streaming, "shares"_a = layer.shares,
                             "recall"_a = layer.recall);
}

std::vector<std::optional<Layer>> to_layers(nb::handle layers) {
  const auto convert = [](std::string_view /*name*/, nb::handle layer) {
    return layer.is_none() ? std::nullopt : std::optional(to_layer(layer));
  };
  return to_list(convert, "layers", layers, "a list with a Layer or None for each layer",
                 kMaxLayers);
}

void bind_layer(nb::module_& module) {
  module.def("validate", [](nb::handle layer) { validate(to_layer(layer)); }, nb::arg("layer"));
  module.def("fill_mask", fill_mask, nb::arg("layer").none(), nb::arg("queries"), nb::arg("keys"),
             nb::arg("visible").noconvert());
}

}  // namespace sinkwell::python
