#pragma once

#include <cstdint>

#include "flash/call.h"

// The checks that need the tensors as the caller gave them, before their batch and token axes are
// joined. The library checks the rest.
namespace sinkwell::python::flash {

/// Returns the count of sequences.
std::int64_t check_shapes(const Call& call);

/// The query's with value_dim. As in sgl-kernel-xpu, `out` may join its first two axes.
Strided output_shape(const Call& call);
DType output_dtype(const Call& call);

}  // namespace sinkwell::python::flash
