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
  if (PyTuple_Check(object.ptr())) {
    dtype_ = nb::cast<DType>(object[1]);
    hold_capsule(object[2](object[0]));
  } else {
    hold_buffer(object, use);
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
  data_ = buffer_.buf;
  rank_ = static_cast<std::size_t>(buffer_.ndim);
  for (std::size_t axis = 0; axis < std::min(rank_, kMostAxes); ++axis) {
    shape_[axis] = buffer_.shape[axis];
    strides_[axis] = buffer_.strides[axis] / buffer_.itemsize;
    if (shape_[axis] > 1 && buffer_.strides[axis] % buffer_.itemsize != 0) {
      throw ArgumentError(std::string(name_) + " has strides that are not whole elements. " +
                          "Pass a plain copy of it.");
    }
  }
}

void HeldTensor::hold_capsule(nb::handle capsule) {
  capsule_ = nb::cast<nb::ndarray<nb::ro>>(capsule, false);
  const bool is_half = dtype_ == DType::f16 || dtype_ == DType::bf16;
  if (capsule_.itemsize() != (dtype_ == DType::f32 ? 4U : (is_half ? 2U : 1U))) {
    throw ArgumentError(std::string(name_) + " has changed its dtype during the call.");
  }
  data_ = const_cast<void*>(capsule_.data());
  rank_ = capsule_.ndim();
  for (std::size_t axis = 0; axis < std::min(rank_, kMostAxes); ++axis) {
    shape_[axis] = static_cast<std::int64_t>(capsule_.shape(axis));
    strides_[axis] = capsule_.stride(axis);
  }
}

std::optional<std::span<float>> HeldTensor::floats_if_given() const {
  if (!given_) return std::nullopt;
  if (dtype_ != DType::f32 || rank_ > kMostAxes) refuse_form();
  std::int64_t size = 1;
  for (std::size_t axis = rank_; axis-- > 0; size *= shape_[axis]) {
    if (shape_[axis] > 1 && size > 0 && strides_[axis] != size) refuse_form();
  }
  return std::span(static_cast<float*>(data_), static_cast<std::size_t>(size));
}

void HeldTensor::refuse_form() const {
  std::string shape;
  for (std::size_t axis = 0; axis < std::min(rank_, kMostAxes); ++axis) {
    shape += (axis == 0 ? "" : ", ") + std::to_string(shape_[axis]);
  }
  throw ArgumentError(std::string(name_) + " has shape [" + shape +
                      (rank_ > kMostAxes ? ", ...]" : "]") + ", but must be " + axes_ + ".");
}

}  // namespace sinkwell::python
