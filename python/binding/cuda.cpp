#include "sinkwell/cuda.h"

#include <nanobind/stl/array.h>

#include <deque>
#include <utility>

#include "arguments.h"
#include "bindings.h"
#include "gil.h"
#include "held_tensor.h"

// A call arrives as a dict with the names of its struct's fields, from sinkwell/_cuda.py.
namespace sinkwell::python {
namespace {

/// What is None, or not there, is not given.
class Fields {
 public:
  explicit Fields(nb::dict fields) : fields_(std::move(fields)) {}

  nb::handle operator[](const char* name) const {
    PyObject* value = PyDict_GetItemString(fields_.ptr(), name);
    return value == nullptr ? Py_None : value;
  }

  template <std::size_t Rank>
  BasicTensor<void, Rank> tensor(const char* name) {
    return hold(name, Rank == 3 ? "[tokens, heads, dim]" : "[pages, page_size, kv_heads, dim]")
        .template view<Rank>();
  }

  std::optional<ConstTensor> tensor_if_given(const char* name) {
    return hold(name, "[tokens, heads, dim]").view_if_given();
  }

  std::optional<cuda::Matrix> matrix(const char* name) {
    if ((*this)[name].is_none()) return std::nullopt;
    return hold(name, "a matrix").view<2>();
  }

  std::optional<std::span<float>> floats(const char* name) {
    return hold(name, "contiguous float32").floats_if_given();
  }

  /// From (address, whether int64, shape, strides).
  template <std::size_t Rank = 1>
  std::optional<cuda::Integers<Rank>> integers(const char* name) const {
    using Axes = std::array<std::int64_t, Rank>;
    const nb::handle parts = (*this)[name];
    if (parts.is_none()) return std::nullopt;
    return cuda::Integers<Rank>{to_address(parts[0]), nb::cast<bool>(parts[1]),
                                nb::cast<Axes>(parts[2]), nb::cast<Axes>(parts[3])};
  }

  [[nodiscard]] std::optional<std::int64_t> integer(const char* name) const {
    return unless_none(to_integer, name, (*this)[name]);
  }
  [[nodiscard]] std::optional<double> number(const char* name) const {
    return unless_none(to_number, name, (*this)[name]);
  }

  /// From a function that gives a tensor of so many bytes. It is held for the call, after which
  /// PyTorch hands it out again only in the order of the stream.
  cuda::Workspace workspace() {
    return [this](std::int64_t bytes) {
      const nb::gil_scoped_acquire locked;
      workspace_ = (*this)["workspace"](bytes);
      return to_address(workspace_.attr("data_ptr")());
    };
  }

 private:
  const HeldTensor& hold(const char* name, const char* axes) {
    return tensors_.emplace_back(name, (*this)[name], HeldTensor::Use::read, axes);
  }

  nb::dict fields_;
  std::deque<HeldTensor> tensors_;
  nb::object workspace_;
};

void attend(const nb::dict& given) {
  Fields fields(given);
  const cuda::AttentionArgs args{.batch = to_integer("batch", fields["batch"]),
                                 .query = fields.tensor<3>("query"),
                                 .key_pages = fields.tensor<4>("key_pages"),
                                 .value_pages = fields.tensor<4>("value_pages"),
                                 .out = fields.tensor<3>("out"),
                                 .lse = fields.floats("lse"),
                                 .key = fields.tensor_if_given("key"),
                                 .value = fields.tensor_if_given("value"),
                                 .cu_seqlens_q = fields.integers("cu_seqlens_q"),
                                 .cu_seqlens_k = fields.integers("cu_seqlens_k"),
                                 .cu_seqlens_k_new = fields.integers("cu_seqlens_k_new"),
                                 .seqused_q = fields.integers("seqused_q"),
                                 .cache_seqlens = fields.integers("cache_seqlens"),
                                 .cache_batch_idx = fields.integers("cache_batch_idx"),
                                 .cache_leftpad = fields.integers("cache_leftpad"),
                                 .rotary_seqlens = fields.integers("rotary_seqlens"),
                                 .page_table = fields.integers<2>("page_table"),
                                 .rotary_cos = fields.matrix("rotary_cos"),
                                 .rotary_sin = fields.matrix("rotary_sin"),
                                 .rotary_interleaved = nb::cast<bool>(fields["rotary_interleaved"]),
                                 .q_descale = fields.matrix("q_descale"),
                                 .k_descale = fields.matrix("k_descale"),
                                 .v_descale = fields.matrix("v_descale"),
                                 .alibi_slopes = fields.matrix("alibi_slopes"),
                                 .window = fields.integer("window"),
                                 .chunk = fields.integer("chunk"),
                                 .ahead = fields.integer("ahead"),
                                 .scale = fields.number("scale"),
                                 .softcap = fields.number("softcap"),
                                 .sinks = fields.floats("sinks"),
                                 .workspace = fields.workspace(),
                                 .stream = to_address(fields["stream"])};
  const WithoutGil unlocked;
  cuda::attention(args);
}

void store(const nb::dict& given) {
  Fields fields(given);
  const cuda::StoreArgs args{.key_pages = fields.tensor<4>("key_pages"),
                             .value_pages = fields.tensor<4>("value_pages"),
                             .key = fields.tensor<3>("key"),
                             .value = fields.tensor<3>("value"),
                             .slots = fields.integers("slots").value_or(cuda::Integers<1>{}),
                             .key_scale = fields.number("key_scale").value_or(1),
                             .value_scale = fields.number("value_scale").value_or(1),
                             .workspace = fields.workspace(),
                             .stream = to_address(fields["stream"])};
  const WithoutGil unlocked;
  cuda::store(args);
}

}  // namespace

void* to_address(nb::handle integer) {
  void* address = PyLong_AsVoidPtr(integer.ptr());
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return address;
}

void bind_cuda(nb::module_& module) {
  module.def("attend_on_cuda", attend);
  module.def("store_on_cuda", store);
  module.def("check_cuda", cuda::check);
}

}  // namespace sinkwell::python
