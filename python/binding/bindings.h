#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <vector>

#include "sinkwell/cache.h"
#include "sinkwell/layer.h"

namespace sinkwell::python {

namespace nb = nanobind;

void bind_errors();
void bind_layer(nb::module_& module);
void bind_cache(nb::module_& module);
void bind_attention(nb::module_& module);
void bind_borrowed(nb::module_& module);
void bind_flash(nb::module_& module);
void bind_packed(nb::module_& module);
void bind_prefix(nb::module_& module);
void bind_ring(nb::module_& module);
void bind_saved(nb::module_& module);
void bind_sizing(nb::module_& module);
void bind_transfers(nb::module_& module);
void bind_with_step(nb::module_& module);
void bind_replay(nb::module_& module);

/// From a `sinkwell.Layer`.
Layer to_layer(nb::handle layer);
nb::object from_layer(const Layer& layer);
/// From a list with a `sinkwell.Layer` or None for each layer.
std::vector<std::optional<Layer>> to_layers(nb::handle layers);
/// From "cpu", "cuda", "xpu", either of those with ":N", or a torch.device.
struct NamedDevice {
  Device kind = Device::cpu;
  std::optional<std::int64_t> index = std::nullopt;
};
NamedDevice to_device(nb::handle device);

}  // namespace sinkwell::python
