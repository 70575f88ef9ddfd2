#include "sinkwell/ring.h"

#include <nanobind/ndarray.h>

#include "arguments.h"
#include "bindings.h"
#include "gil.h"
#include "held_tensor.h"

// Private to the package: export sizes its buffers by a Ring, and PyTorch runs the op on one.
namespace sinkwell::python {
namespace {

using Bytes = nb::ndarray<std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

void make_ring(Ring* ring, nb::handle layer, nb::handle max_forward, nb::handle max_length) {
  new (ring) Ring(to_layer(layer), {to_integer("max_forward", max_forward),
                                    unless_none(to_integer, "max_length", max_length)});
}

void attend_in_ring(const Ring& ring, const Bytes& memory, std::int64_t position, nb::handle query,
                    nb::handle key, nb::handle value, nb::handle out, nb::handle scale,
                    nb::handle softcap, nb::handle sinks) {
  const HeldTensor queries("attention: query", query);
  const HeldTensor keys("attention: key", key);
  const HeldTensor values("attention: value", value);
  const HeldTensor output("attention: out", out, HeldTensor::Use::write);
  const HeldTensor logits("attention: sinks", sinks);
  const Ring::AttentionArgs args{
      .memory = std::as_writable_bytes(std::span(memory.data(), memory.size())),
      .position = position,
      .query = queries.view(),
      .key = keys.view_if_given(),
      .value = values.view_if_given(),
      .out = output.view(),
      .scale = unless_none(to_number, "attention: scale", scale),
      .softcap = unless_none(to_number, "attention: softcap", softcap),
      .sinks = logits.floats_if_given()};
  const WithoutGil unlocked;
  ring.attention(args);
}

}  // namespace

void bind_ring(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<Ring>(module, "Ring")
      .def("__init__", make_ring, any, any, any)
      .def_prop_ro("bytes", &Ring::bytes)
      .def("attend", attend_in_ring, nb::arg().noconvert(), nb::arg(), any, any, any, any, any, any,
           any);
}

}  // namespace sinkwell::python
