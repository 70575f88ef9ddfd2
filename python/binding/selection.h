#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>

#include "arguments.h"
#include "sinkwell/tensor.h"

namespace sinkwell::python {

/// Fills in a call's `select` and `select_block`, from what `selection` in the package returns.
/// That holds the ids' memory.
template <class Args>
void put_selection(nb::handle pair, Args& args) {
  if (pair.is_none()) return;
  args.select_block = to_integer("attention: select_block", pair[1]);
  const nb::object given = pair[0];
  if (given.is_none()) return;
  const auto ids = nb::cast<nb::ndarray<const std::int64_t, nb::ndim<3>>>(given, false);
  args.select = Integers<3>{ids.data(),
                            true,
                            {ids.shape_ptr()[0], ids.shape_ptr()[1], ids.shape_ptr()[2]},
                            {ids.stride(0), ids.stride(1), ids.stride(2)}};
}

}  // namespace sinkwell::python
