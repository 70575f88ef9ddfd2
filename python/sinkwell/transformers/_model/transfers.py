"""Copies between the host and a GPU that the host does not wait for.

A plain `.to()` or `.cpu()` returns only when the GPU has done all that was queued before it.
"""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import torch

from ... import _torch_gpu

CPU = torch.device("cpu")

_Result = TypeVar("_Result")


def moved(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Waits only on the way from a GPU to the host."""
    if tensor.device == device:
        return tensor
    if not tensor.is_cpu:
        return tensor.to(device)
    # A copy even of a pinned tensor, whose owner may write to it before the GPU has read it.
    pinned = torch.empty(tensor.shape, dtype=tensor.dtype, device=CPU, pin_memory=True)
    return pinned.copy_(tensor.detach()).to(device, non_blocking=True)


def with_host_copy(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`moved`, for a tensor that nobody will write to, and that `on_host` will be asked for."""
    there = moved(tensor, device)
    if there is not tensor:
        vars(there)["_sinkwell_on_host"] = tensor
    return there


def on_host(tensor: torch.Tensor) -> torch.Tensor:
    """Waits for a GPU, unless the tensor is from `with_host_copy`."""
    known: torch.Tensor = getattr(tensor, "_sinkwell_on_host", tensor)
    return known.cpu() if _torch_gpu.holds(known) else known


class Download(Generic[_Result]):
    """What `read` makes of these tensors as they are now, once they have reached the host."""

    def __init__(self, tensors: Mapping[Any, torch.Tensor], read: Callable[[Any], _Result]) -> None:
        gpus = {tensor.device for tensor in tensors.values() if _torch_gpu.holds(tensor)}
        self._get: Callable[[], _Result]
        if gpus:
            copies = {
                name: tensor.detach().to(CPU, non_blocking=True, copy=True)
                for name, tensor in tensors.items()
            }
            self._get = lambda: read(copies)
        else:
            self._keep(read(tensors))
        self._events = [
            torch.get_device_module(gpu).current_stream(gpu).record_event() for gpu in gpus
        ]

    @property
    def is_ready(self) -> bool:
        """Whether `result` would return without waiting."""
        return not self._events or all(event.query() for event in self._events)

    def result(self) -> _Result:
        if events := self._events:
            for event in events:
                if not event.query():
                    event.synchronize()
            self._keep(self._get())
            self._events = []
        return self._get()

    def _keep(self, result: _Result) -> None:
        self._get = lambda: result
