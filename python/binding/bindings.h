#pragma once

#include <nanobind/nanobind.h>

#include "sinkwell/layer.h"

namespace sinkwell::python {

namespace nb = nanobind;

void bind_errors();
void bind_layer(nb::module_& module);
void bind_cache(nb::module_& module);
void bind_attention(nb::module_& module);

/// From a `sinkwell.Layer`.
Layer to_layer(nb::handle layer);

}  // namespace sinkwell::python
