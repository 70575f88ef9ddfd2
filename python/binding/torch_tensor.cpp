#include "torch_tensor.h"

#include "arguments.h"

namespace sinkwell::python {
namespace {

/// A view of no memory has its offset for an address, and no offset is so large.
constexpr std::uintptr_t kSurelyMemory = std::uintptr_t{1} << 44;

[[noreturn]] void refuse_unreadable(const char* name, nb::handle tensor) {
  require_plain(name, tensor);
  refuse("{} is {}, and cannot be read where it lies. Pass a plain float32 copy.", name,
         nb::object(tensor.attr("dtype")));
}

Described readable(const char* name, nb::handle tensor) {
  if (!Torch::get().is_tensor(tensor)) refuse_object(name, tensor, "a PyTorch tensor");
  try {
    return describe(tensor);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
  }
  refuse_unreadable(name, tensor);
}

}  // namespace

TorchTensor::TorchTensor(const char* name, nb::handle tensor)
    : Described(readable(name, tensor)), name_(name), object_(nb::borrow(tensor)) {
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  if (address < kSurelyMemory && size() > 0 &&
      address <= nb::cast<std::uintptr_t>(tensor.attr("storage_offset")()) * bits / 8) {
    refuse_unreadable(name, tensor);
  }
  // PyTorch negates lazily only the imaginary part of a complex tensor, which is no integer.
  if (!is_integer && tensor.attr(Torch::get().names.is_neg)().is(Py_True)) {
    refuse("{} is lazily negated. Pass its resolve_neg().", name);
  }
}

void TorchTensor::refuse_dtype() const {
  refuse("{} is {}, but must be float32, float16 or bfloat16.", name_, torch_dtype());
}

void TorchTensor::refuse_rank(std::size_t wanted) const {
  refuse("{} has shape {}, but must have {} {}.", name_, listed_shape(), wanted,
         wanted == 1 ? "axis" : "axes");
}

void TorchTensor::refuse_as_integers(std::size_t wanted) const {
  refuse("{} is {} of shape {}, but must be int32 or int64 with {} {}.", name_, torch_dtype(),
         listed_shape(), wanted, wanted == 1 ? "axis" : "axes");
}

cuda::Workspace workspace_beside(const TorchTensor& tensor, nb::object& kept) {
  return [&tensor, &kept](std::int64_t bytes) {
    const nb::gil_scoped_acquire locked;
    kept = tensor.object().attr("new_empty")(bytes, nb::arg("dtype") = Torch::get().uint8);
    return to_address(kept.attr("data_ptr")());
  };
}

}  // namespace sinkwell::python
