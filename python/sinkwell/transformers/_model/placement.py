"""The devices on which a model computes."""

from dataclasses import dataclass
from typing import Any

import torch

from ..._core import Cache
from ..._errors import DeviceError, shown
from ..._layer import Layer
from ..._torch_gpu import GPU_KINDS
from .parts import text_config, text_stack
from .transfers import CPU


@dataclass(frozen=True)
class Placement:
    # Where the decoder takes its input.
    entry: torch.device
    layers: tuple[torch.device, ...]

    @property
    def has_gpu(self) -> bool:
        return any(device != CPU for device in (self.entry, *self.layers))


def placement_of(model: Any, count: int = 0) -> Placement:
    """`count` is that of the cache's layers, which some models have more of than their config."""
    stack = text_stack(model)
    count = count or text_config(stack.config).num_hidden_layers
    found = _devices(stack, execution_device(model))
    devices = set(found.values())
    for device in devices:
        if device.type not in ("cpu", *GPU_KINDS):
            raise DeviceError(
                f"SinkwellCache: the model is on {device}. Move it to the cpu, to cuda or to xpu."
            )
    entry = next(iter(found.values()), CPU)
    if len(devices) <= 1:
        return Placement(entry, (entry,) * count)
    layers = (_device_of(layer, index, found) for index, layer in enumerate(_layers(stack, count)))
    return Placement(found.get(stack.get_input_embeddings(), entry), tuple(layers))


def usable_device(name: str, given: object, index: int | None = None) -> torch.device:
    """Refuses what would fail only once a model is loaded. An unnumbered GPU gets any `index`."""
    try:
        device = torch.device(given) if isinstance(given, str | torch.device) else None
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", *GPU_KINDS):
        raise DeviceError(
            f"{name} is {shown(given)}, but must be 'cpu', 'cuda', 'cuda:N', 'xpu' or 'xpu:N'."
        )
    if device.type == "cpu":
        return CPU
    gpus = torch.get_device_module(device)
    count = gpus.device_count() if gpus.is_available() else 0
    if (device.index or 0) >= count:
        names = ", ".join(f"{device.type}:{n}" for n in range(count))
        found = f"only {names}" if count else f"no GPU for {device.type}"
        raise DeviceError(f"{name} is {device}, but PyTorch finds {found}. Name another, or cpu.")
    device = _numbered(device, None if index is None else index % count)
    Cache([Layer(1, 64)], device=str(device))  # for its refusal, in a build without that back end
    return device


def execution_device(module: Any) -> torch.device | None:
    """Where accelerate brings this module's input, and any weights that it has offloaded."""
    hook = vars(module).get("_hf_hook")
    for each in getattr(hook, "hooks", [hook]):
        if (named := getattr(each, "execution_device", None)) is not None:
            # A mere number is a GPU of the kind that PyTorch was built for.
            return _numbered(torch.device(named))
    return None


def _numbered(device: torch.device, index: int | None = None) -> torch.device:
    """A GPU without a number gets `index`, or else that of the current one."""
    if device.type not in GPU_KINDS or device.index is not None:
        return device
    if index is None:
        index = torch.get_device_module(device).current_device()
    return torch.device(device.type, index)


def _devices(stack: Any, outer: torch.device | None) -> dict[Any, torch.device]:
    """Each module that has weights, with their device. An offloaded weight waits on "meta"."""
    found, modules = {}, [(stack, outer)]
    for module, inherited in modules:
        own = vars(module)
        runs_on = ("_hf_hook" in own and execution_device(module)) or inherited
        for weight in own["_parameters"].values():
            if weight is not None:
                found[module] = runs_on if runs_on and weight.is_meta else weight.device
        modules += [(child, runs_on) for child in own["_modules"].values() if child is not None]
    return found


def _layers(stack: Any, count: int) -> list[Any]:
    for name in ("layers", "h"):
        layers = getattr(stack, name, None)
        if isinstance(layers, torch.nn.ModuleList) and len(layers) >= count:
            return list(layers)[:count]
    raise DeviceError(
        f"SinkwellCache: this {type(stack).__name__} lies on several devices, and has no list of "
        "layers to tell where each attends. Move it to one device."
    )


def _device_of(layer: Any, index: int, found: dict[Any, torch.device]) -> torch.device:
    devices = {found[module] for module in layer.modules() if module in found}
    if len(devices) != 1:
        raise DeviceError(
            f"SinkwellCache: layer {index} lies on {' and '.join(sorted(map(str, devices)))}. "
            "Give a device_map that keeps each layer whole."
        )
    return devices.pop()
