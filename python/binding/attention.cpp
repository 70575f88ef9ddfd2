#include "sinkwell/attention.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>

#include <chrono>
#include <string>
#include <type_traits>

#include "arguments.h"
#include "bindings.h"
#include "gil.h"
#include "sinkwell/error.h"

namespace sinkwell::python {
namespace {

std::optional<DType> to_dtype(nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  if (dtype == nb::dtype<float>()) return DType::f32;
  if (dtype.bits != 16 || dtype.lanes != 1) return std::nullopt;
  if (dtype.code == static_cast<std::uint8_t>(Code::Float)) return DType::f16;
  if (dtype.code == static_cast<std::uint8_t>(Code::Bfloat)) return DType::bf16;
  return std::nullopt;
}

/// A caller's tensor, held for the length of a call and never copied.
template <class Void>
class Borrowed {
 public:
  Borrowed(const char* name, nb::handle object) {
    const auto refuse = [name](const std::string& problem) {
      throw ArgumentError(std::string("attention: ") + name + problem);
    };
    if (!nb::try_cast(object, array_, false)) {
      refuse(std::is_const_v<Void> ? " cannot be read through DLPack. Pass a plain copy of it."
                                   : " cannot be written to. Pass a plain, writable tensor.");
    }
    const std::optional<DType> dtype = to_dtype(array_.dtype());
    if (!dtype || array_.ndim() != 3 || array_.device_type() != nb::device::cpu::value) {
      refuse(" must be [tokens, heads, dim] on the CPU, in float32, float16 or bfloat16.");
    }
    view_ = {array_.data(), dtype.value_or(DType::f32)};
    for (std::size_t axis = 0; axis < 3; ++axis) {
      view_.shape[axis] = static_cast<std::int64_t>(array_.shape(axis));
      view_.strides[axis] = array_.stride(axis);
    }
  }

  [[nodiscard]] const BasicTensor<Void>& view() const { return view_; }

 private:
  std::conditional_t<std::is_const_v<Void>, nb::ndarray<nb::ro>, nb::ndarray<>> array_;
  BasicTensor<Void> view_;
};

template <class Float>
using Dense = std::optional<nb::ndarray<Float, nb::c_contig, nb::device::cpu>>;

template <class Float>
std::optional<std::span<Float>> to_span(const Dense<Float>& array) {
  return array ? std::optional(std::span(array->data(), array->size())) : std::nullopt;
}

unsigned long main_thread = 0;

/// Lets Ctrl-C cancel a long call, without making a short one wait for the GIL.
class SignalPoll {
 public:
  void operator()() {
    if (Clock::now() < due_) return;
    // Only the main thread runs signal handlers, and only it can count on the interpreter's life.
    if (PyThread_get_thread_ident() != main_thread) return;
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    due_ = Clock::now() + kInterval;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kInterval{100};
  Clock::time_point due_ = Clock::now() + kInterval;
};

Step& to_step(nb::handle step) {
  return to_instance<Step>("attention: step", step, "a Step from Cache.step");
}

std::int64_t value_dim(nb::handle step, nb::handle index) {
  const Layer& layer = to_step(step).layer(to_integer("attention: layer", index));
  return layer.value_dim.value_or(layer.head_dim);
}

void attend(nb::handle step, nb::handle layer, nb::handle query, nb::handle key, nb::handle value,
            nb::handle out, const Dense<float>& lse, nb::handle scale, nb::handle softcap,
            const Dense<const float>& sinks, const Dense<const float>& alibi_slopes) {
  const Borrowed<const void> queries("query", query);
  const Borrowed<void> output("out", out);
  std::optional<Borrowed<const void>> keys;
  std::optional<Borrowed<const void>> values;
  if (!key.is_none()) keys.emplace("key", key);
  if (!value.is_none()) values.emplace("value", value);
  const AttentionArgs args{.step = to_step(step),
                           .layer = to_integer("attention: layer", layer),
                           .query = queries.view(),
                           .key = keys ? std::optional(keys->view()) : std::nullopt,
                           .value = values ? std::optional(values->view()) : std::nullopt,
                           .out = output.view(),
                           .lse = to_span(lse),
                           .scale = unless_none(to_number, "attention: scale", scale),
                           .softcap = unless_none(to_number, "attention: softcap", softcap),
                           .sinks = to_span(sinks),
                           .alibi_slopes = to_span(alibi_slopes),
                           .poll = SignalPoll()};
  const WithoutGil unlocked;
  attention(args);
}

}  // namespace

void bind_attention(nb::module_& module) {
  const nb::object main = nb::module_::import_("threading").attr("main_thread")();
  main_thread = nb::cast<unsigned long>(main.attr("ident"));
  module.def("value_dim", value_dim, nb::arg("step").none(), nb::arg("layer").none());
  module.def("attend", attend, nb::arg("step").none(), nb::arg("layer").none(), nb::arg("query"),
             nb::arg("key").none(), nb::arg("value").none(), nb::arg("out"),
             nb::arg("lse").none().noconvert(), nb::arg("scale").none(), nb::arg("softcap").none(),
             nb::arg("sinks").none(), nb::arg("alibi_slopes").none());
}

}  // namespace sinkwell::python
