#include "sinkwell/detail/packed.h"

#include "arguments.h"
#include "bindings.h"
#include "gil.h"
#include "held_tensor.h"
#include "signal_poll.h"

// Private to the package, whose back end for vLLM keeps pages in vLLM's blocks.
namespace sinkwell::python {
namespace {

namespace packed = detail::packed;

TorchTensor on_host(const char* name, nb::handle object) {
  TorchTensor tensor(name, object);
  if (!tensor.is_on_host) refuse("{} must be on the cpu.", name);
  return tensor;
}

/// From [blocks, kv_heads, tokens, content] of any dtype.
packed::Blocks blocks_of(const TorchTensor& memory) {
  Strided block = memory;
  block.shape[0] = 1;
  if (memory.rank != 4 || !block.is_dense()) {
    refuse(
        "blocks has shape {}, but must be [blocks, kv_heads, tokens, content], with each block "
        "in one run.",
        memory.listed_shape());
  }
  const std::int64_t each = memory.bits / 8;
  return {{memory.data,
           DType::boolean,
           {memory.shape[0], block.size() * each},
           {memory.strides[0] * each, 1}},
          memory.shape[2]};
}

/// Converted once, since that takes as long as a short call's other arguments together.
struct PackedLayer {
  Layer spec;
};

void store_packed(const PackedLayer& layer, nb::handle blocks, nb::handle key, nb::handle value,
                  nb::handle slots) {
  const TorchTensor memory = on_host("store: blocks", blocks);
  const TorchTensor keys = on_host("store: key", key);
  const TorchTensor values = on_host("store: value", value);
  const TorchTensor places = on_host("store: slots", slots);
  const packed::Blocks own = blocks_of(memory);
  const ConstTensor new_keys = keys.values<3>();
  const ConstTensor new_values = values.values<3>();
  const cuda::Integers<1> numbers = places.integers<1>();
  const WithoutGil unlocked;
  packed::store(layer.spec, own, new_keys, new_values, numbers);
}

void attend_packed(const PackedLayer& layer, nb::handle blocks, nb::handle query, nb::handle out,
                   nb::handle offsets, nb::handle lengths, nb::handle table, bool causal,
                   double scale, nb::handle softcap, nb::handle sinks, nb::handle alibi_slopes) {
  const std::optional<double> cap = unless_none(to_number, "attention: softcap", softcap);
  const TorchTensor memory = on_host("attention: blocks", blocks);
  const TorchTensor queries = on_host("attention: query", query);
  const TorchTensor output = on_host("attention: out", out);
  const TorchTensor starts = on_host("attention: offsets", offsets);
  const TorchTensor counts = on_host("attention: lengths", lengths);
  const TorchTensor rows = on_host("attention: table", table);
  const HeldTensor logits("attention: sinks", sinks);
  const HeldTensor slopes("attention: alibi_slopes", alibi_slopes);
  const packed::Blocks own = blocks_of(memory);
  const packed::AttentionArgs args{.offsets = starts.integers<1>(),
                                   .lengths = counts.integers<1>(),
                                   .table = rows.integers<2>(),
                                   .causal = causal,
                                   .query = queries.values<3>(),
                                   .out = output.values<3>(),
                                   .scale = scale,
                                   .softcap = cap,
                                   .sinks = logits.floats_if_given(),
                                   .alibi_slopes = slopes.floats_if_given(),
                                   .poll = SignalPoll()};
  const WithoutGil unlocked;
  packed::attention(layer.spec, own, args);
}

}  // namespace

void bind_packed(nb::module_& module) {
  const auto any = nb::arg().none();
  module.attr("PAGE_TOKENS") = packed::page_tokens();
  nb::class_<PackedLayer>(module, "PackedLayer")
      .def("__init__",
           [](PackedLayer* self, nb::handle layer) { new (self) PackedLayer{to_layer(layer)}; })
      .def_prop_ro("token_bytes",
                   [](const PackedLayer& self) { return packed::token_bytes(self.spec); })
      .def("store", store_packed, any, any, any, any)
      .def("attend", attend_packed, any, any, any, any, any, any, nb::arg(), nb::arg(), any, any,
           any);
}

}  // namespace sinkwell::python
