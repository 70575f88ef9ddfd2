#include "held_tensor.h"

#include <bit>
#include <string>
#include <string_view>

#include "arguments.h"
#include "sinkwell/error.h"

namespace sinkwell::python {
namespace {

/// What may start a buffer's format when its bytes are in this processor's order.
constexpr std::string_view kOwnOrder = std::endian::native == std::endian::little ? "@=<" : "@=>!";

}  // namespace

HeldTensor::HeldTensor(const char* name, nb::handle object, Use use, const char* axes)
    : name_(name), axes_(axes), given_(!object.is_none()) {
  if (!given_) return;
  if (PyObject_CheckBuffer(object.ptr()) != 0) {
    hold_buffer(object, use);
  } else if (PyCapsule_CheckExact(object.ptr())) {
    const Described packed = describe_capsule(object);
    if (!packed.dtype) refuse("{} must be float32, float16 or bfloat16.", name);
    dtype_ = *packed.dtype;
    place_ = static_cast<const Strided&>(packed);
  } else {
    const TorchTensor& tensor = torch_.emplace(name, object);
    dtype_ = tensor.own_dtype();
    place_ = static_cast<const Strided&>(tensor);
  }
}

// For a NumPy array this is several times quicker than DLPack.
void HeldTensor::hold_buffer(nb::handle array, Use use) {
  if (PyObject_GetBuffer(array.ptr(), &buffer_, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    throw ArgumentError(std::string(name_) + " has a dtype that only PyTorch can pass. " +
                        "Give it as a tensor, or as float32 or float16.");
  }
  if (use == Use::write && buffer_.readonly != 0) {
    throw ArgumentError(std::string(name_) + " cannot be written to. Pass a writable tensor.");
  }
  std::string_view format = buffer_.format;
  if (format.find_first_of(kOwnOrder) == 0) format.remove_prefix(1);
  if (format != "f" && format != "e" && format != "?") {
    const nb::object dtype = array.attr("dtype");
    const std::string given = std::string(name_) + " is " + nb::str(nb::handle(dtype)).c_str();
    if (format != ">f" && format != ">e" && format != "<f" && format != "<e") {
      throw ArgumentError(given + ", but must be float32, float16 or bfloat16.");
    }
    throw ArgumentError(given + ", which is " + (format[0] == '<' ? "little" : "big") +
                        "-endian, but must be in this processor's byte order. " +
                        "Pass x.astype(x.dtype.newbyteorder()).");
  }
  dtype_ = format == "f" ? DType::f32 : (format == "e" ? DType::f16 : DType::boolean);
  place_.data = buffer_.buf;
  place_.rank = static_cast<std::size_t>(buffer_.ndim);
  for (std::size_t axis = 0; axis < place_.axes(); ++axis) {
    place_.shape[axis] = buffer_.shape[axis];
    place_.strides[axis] = buffer_.strides[axis] / buffer_.itemsize;
    if (buffer_.shape[axis] > 1 && buffer_.strides[axis] % buffer_.itemsize != 0) {
      throw ArgumentError(std::string(name_) + " has strides that are not whole elements. " +
                          "Pass a plain copy of it.");
    }
  }
}

std::optional<std::span<float>> HeldTensor::floats_if_given() const {
  if (!given_) return std::nullopt;
  if (dtype_ != DType::f32 || !place_.is_dense()) refuse_form();
  return std::span(static_cast<float*>(place_.data), static_cast<std::size_t>(place_.size()));
}

void HeldTensor::refuse_form() const {
  std::string shape;
  for (std::size_t axis = 0; axis < place_.axes(); ++axis) {
    shape += (axis == 0 ? "" : ", ") + std::to_string(place_.shape[axis]);
  }
  refuse("{} has shape [{}{}], but must be {}.", name_, shape.c_str(),
         place_.rank > place_.axes() ? ", ..." : "", axes_);
}

}  // namespace sinkwell::python
