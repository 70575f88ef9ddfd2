#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>

#include "strided.h"

namespace sinkwell::python {

/// What DLPack says of a tensor.
struct Described : Strided {
  /// Empty for one that the library lacks.
  std::optional<DType> dtype;
  /// Whether it is int32 or int64.
  bool is_integer = false;
  int bits = 0;
  bool is_on_host = true;
};

/// Of a PyTorch tensor. It holds while the tensor lives and is not resized. Raises what PyTorch
/// does for a tensor that has no strides or no storage.
Described describe(nanobind::handle tensor);
/// The same for what `__dlpack__` returns in version 1, which holds while the capsule lives.
Described describe_capsule(nanobind::handle capsule);

}  // namespace sinkwell::python
