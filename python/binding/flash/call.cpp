#include "flash/call.h"

#include <algorithm>
#include <utility>

#include "arguments.h"

namespace sinkwell::python::flash {
namespace {

/// What a field may hold, beside None.
enum class Kind : std::uint8_t {
  other,
  required,  // a tensor, and never None
  tensor,
  counts,   // a tensor, or one integer for all sequences
  factors,  // a tensor, or one number for all heads
  window,
  number,
  integer,
};

struct Description {
  const char* name;
  Kind kind;
};

constexpr auto kFields = std::to_array<Description>({
    {"function", Kind::other},
    {"names", Kind::other},
    {"q", Kind::required},
    {"k_cache", Kind::required},
    {"v_cache", Kind::required},
    {"k", Kind::tensor},
    {"v", Kind::tensor},
    {"qv", Kind::tensor},
    {"out", Kind::tensor},
    {"cu_seqlens_q", Kind::tensor},
    {"cu_seqlens_k", Kind::tensor},
    {"cu_seqlens_k_new", Kind::tensor},
    {"seqused_q", Kind::tensor},
    {"cache_seqlens", Kind::counts},
    {"cache_batch_idx", Kind::tensor},
    {"cache_leftpad", Kind::tensor},
    {"page_table", Kind::tensor},
    {"rotary_cos", Kind::tensor},
    {"rotary_sin", Kind::tensor},
    {"rotary_seqlens", Kind::counts},
    {"q_descale", Kind::factors},
    {"k_descale", Kind::factors},
    {"v_descale", Kind::factors},
    {"alibi_slopes", Kind::tensor},
    {"sinks", Kind::tensor},
    {"window_size", Kind::window},
    {"softmax_scale", Kind::number},
    {"softcap", Kind::number},
    {"attention_chunk", Kind::integer},
    {"causal", Kind::other},
    {"rotary_interleaved", Kind::other},
    {"spare_rows", Kind::other},
    {"return_lse", Kind::other},
});
static_assert(kFields.size() == static_cast<std::size_t>(Field::return_lse) + 1);

bool is_plain_tensor(nb::handle value) {
  const Torch& torch = Torch::get();
  return value.type().is(torch.tensor_type) || value.type().is(torch.parameter_type);
}

bool is_plain_integer(nb::handle value) {
  if (!PyLong_CheckExact(value.ptr())) return false;
  int overflow = 0;
  PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  return overflow == 0;
}

bool is_plain_number(nb::handle value) {
  return PyFloat_CheckExact(value.ptr()) || is_plain_integer(value);
}

bool is_plain_window(nb::handle value) {
  if (!PyTuple_CheckExact(value.ptr()) && !PyList_CheckExact(value.ptr())) return false;
  const auto is_side = [](const nb::object& side) {
    return side.is_none() || is_plain_integer(side);
  };
  return nb::len(value) == 2 && is_side(value[0]) && is_side(value[1]);
}

bool is_plain_value(Kind kind, nb::handle value) {
  if (value.is_none()) return kind != Kind::required;
  switch (kind) {
    case Kind::other:
      return true;
    case Kind::counts:
      return is_plain_integer(value) || is_plain_tensor(value);
    case Kind::factors:
      return is_plain_number(value) || is_plain_tensor(value);
    case Kind::window:
      return is_plain_window(value) || is_plain_tensor(value);
    case Kind::number:
      return is_plain_number(value);
    case Kind::integer:
      return is_plain_integer(value);
    default:
      return is_plain_tensor(value);
  }
}

/// A number may be on the host whatever the device, and the window always is.
void check_device(const TorchTensor& tensor, Kind kind, const TorchTensor& q) {
  if (kind == Kind::window) {
    if (!tensor.is_on_host) refuse<DeviceError>("window_size is on the device. Pass two integers.");
  } else if (tensor.is_on_host != q.is_on_host && (q.is_on_host || tensor.rank > 0)) {
    refuse<DeviceError>("{} is on {}, but this call runs on {}. Move it there.", tensor.name(),
                        tensor.object().attr("device"), q.object().attr("device").attr("type"));
  }
}

}  // namespace

const char* name_of(Field field) { return kFields[static_cast<std::size_t>(field)].name; }

bool Call::is_plain(const nb::tuple& fields) {
  if (fields.size() != kFields.size()) return false;
  for (std::size_t i = 0; i < kFields.size(); ++i) {
    if (!is_plain_value(kFields[i].kind, fields[i])) return false;
  }
  return true;
}

Call::Call(nb::tuple fields) : fields_(std::move(fields)) {
  if (fields_.size() != kFields.size()) refuse("a Call has {} fields.", kFields.size());
  const Torch& torch = Torch::get();
  for (auto i = static_cast<std::size_t>(Field::q); i < tensors_.size(); ++i) {
    const auto [name, kind] = kFields[i];
    const nb::handle value = fields_[i];
    if (torch.is_tensor(value)) {
      const TorchTensor& tensor = tensors_[i].emplace(name, value);
      check_device(tensor, kind, q());
    } else if (kind == Kind::required || (kind == Kind::tensor && !value.is_none())) {
      refuse_object(name, value, "a PyTorch tensor");
    }
  }
}

bool Call::requires_grad() const {
  return std::ranges::any_of(tensors_, [](const std::optional<TorchTensor>& tensor) {
    return tensor && !tensor->is_integer &&
           tensor->object().attr(Torch::get().names.requires_grad).is(Py_True);
  });
}

}  // namespace sinkwell::python::flash
