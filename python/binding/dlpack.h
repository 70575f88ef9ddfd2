#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>

#include "strided.h"

namespace sinkwell::python {

/// What DLPack says of a PyTorch tensor.
struct Described : Strided {
  /// Empty for one that the library lacks.
  std::optional<DType> dtype;
  /// Whether it is int32 or int64.
  bool is_integer = false;
  int bits = 0;
  bool is_on_host = true;
};

/// It holds while the tensor lives and is not resized. Raises what PyTorch does for a tensor that
/// has no strides or no storage.
Described describe(nanobind::handle tensor);

}  // namespace sinkwell::python
