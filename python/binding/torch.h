#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstddef>

#include "sinkwell/tensor.h"

namespace sinkwell::python {

namespace nb = nanobind;

/// What the binding uses of PyTorch, looked up once. Use it only when PyTorch has been imported.
struct Torch {
  static const Torch& get();

  [[nodiscard]] nb::handle dtype(DType own) const { return dtypes[static_cast<std::size_t>(own)]; }
  [[nodiscard]] bool is_tensor(nb::handle value) const {
    return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type.ptr())) != 0;
  }

  nb::object tensor_type, parameter_type;
  nb::object to_dlpack, empty_like, increment_version;
  /// DLPack's table of C functions, or null.
  const void* dlpack_exchange;
  /// In the order of DType.
  std::array<nb::object, 6> dtypes;
  nb::object uint8, int64;
  /// Making a name anew takes longer than reading the attribute that it is for.
  struct {
    nb::object is_neg, requires_grad;
  } names;
};

}  // namespace sinkwell::python
