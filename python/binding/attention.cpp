#include "sinkwell/attention.h"

#include "arguments.h"
#include "bindings.h"
#include "gil.h"
#include "held_tensor.h"
#include "selection.h"
#include "signal_poll.h"

namespace sinkwell::python {
namespace {

Step& to_step(nb::handle step) {
  return to_instance<Step>("attention: step", step, "a Step from Cache.step");
}

std::int64_t value_dim(nb::handle step, nb::handle index) {
  const Layer& layer = to_step(step).layer(to_integer("attention: layer", index));
  return layer.value_dim.value_or(layer.head_dim);
}

/// One vendor's stream means nothing to another.
void* stream_for(const char* tensor, const Step& step, const GpuStream& stream) {
  if (stream.device == step.device()) return stream.address;
  refuse<DeviceError>(
      "{} is on {}, but the cache is on the {}. Move the tensors, or make the cache "
      "there.",
      tensor, kDeviceNames.at(static_cast<std::size_t>(stream.device)).data(),
      kDeviceNames.at(static_cast<std::size_t>(step.device())).data());
}

void attend(nb::handle step, nb::handle layer, nb::handle query, nb::handle key, nb::handle value,
            nb::handle out, nb::handle lse, nb::handle scale, nb::handle softcap, nb::handle sinks,
            nb::handle alibi_slopes, nb::handle stream, nb::handle spans, nb::handle selection) {
  AttentionArgs args{.step = to_step(step),
                     .layer = to_integer("attention: layer", layer),
                     .scale = unless_none(to_number, "attention: scale", scale),
                     .softcap = unless_none(to_number, "attention: softcap", softcap),
                     .poll = SignalPoll(),
                     .spans = to_flag("attention: spans", spans)};
  put_selection(selection, args);
  if (!stream.is_none()) args.stream = stream_for("attention: query", args.step, to_stream(stream));
  const HeldTensor queries("attention: query", query);
  const HeldTensor keys("attention: key", key);
  const HeldTensor values("attention: value", value);
  const HeldTensor output("attention: out", out, HeldTensor::Use::write);
  const HeldTensor sums("attention: lse", lse, HeldTensor::Use::write);
  const HeldTensor logits("attention: sinks", sinks);
  const HeldTensor slopes("attention: alibi_slopes", alibi_slopes);
  args.query = queries.view();
  args.key = keys.view_if_given();
  args.value = values.view_if_given();
  args.out = output.view();
  args.lse = sums.floats_if_given();
  args.sinks = logits.floats_if_given();
  args.alibi_slopes = slopes.floats_if_given();
  const WithoutGil unlocked;
  attention(args);
}

void store(nb::handle given, nb::handle layer, nb::handle key, nb::handle value,
           nb::handle stream) {
  Step& step = to_step(given);
  Step::StoreArgs args{.layer = to_integer("store: layer", layer), .poll = SignalPoll()};
  if (!stream.is_none()) args.stream = stream_for("store: key", step, to_stream(stream));
  const HeldTensor keys("store: key", key);
  const HeldTensor values("store: value", value);
  args.key = keys.view();
  args.value = values.view_if_given();
  const WithoutGil unlocked;
  step.store(args);
}

}  // namespace

void bind_attention(nb::module_& module) {
  SignalPoll::find_main_thread();
  const auto any = nb::arg().none();
  module.def("value_dim", value_dim, any, any);
  module.def("attend", attend, any, any, any, any, any, any, any, any, any, any, any, any, any,
             any);
  module.def("store", store, any, any, any, any, any);
}

}  // namespace sinkwell::python
