"""Brings arrays to an xpu device and back through dpctl, for where PyTorch does not have it."""

import importlib
from importlib.util import find_spec
from typing import Any

import numpy as np

from .._attention import attention
from .._core import Cache
from .._errors import DeviceError
from .._gpu import kind_and_index
from .._layer import Layer
from .cases import DType
from .tokens import Floats

_LAYER = Layer(1, 128)


def _array_module(name: str) -> Any:
    """It moved to dpnp in dpctl 0.22."""
    for package in ("dpctl", "dpnp"):
        if find_spec(package) and find_spec(f"{package}.tensor"):
            return importlib.import_module(f"{package}.tensor")
    raise DeviceError(
        f"--device is {name}, but there is neither a PyTorch that finds it nor dpctl's arrays. "
        "Install a PyTorch that is built for XPU, or dpctl and dpnp."
    )


class InDpctl:
    """dpctl has no bfloat16.

    Attributes:
        processor: The device's own name, and what it is if it is no GPU.
    """

    dtypes: tuple[DType, ...] = ("f32", "f16")

    def __init__(self, name: str) -> None:
        index = kind_and_index(name)[1]
        self.name = f"xpu:{index}"
        # The library's own refusal says whether the build or the device is missing.
        cache = Cache([_LAYER], device=self.name)
        self._arrays = _array_module(name)
        device = self._find(cache, index)
        what = "" if device.is_gpu else f" (a SYCL device that is {_other_than_a_gpu(device)})"
        self.processor = device.name.strip() + what

    def put(self, array: Floats, dtype: DType) -> Any:
        typed = np.ascontiguousarray(array, np.float16 if dtype == "f16" else np.float32)
        return self._arrays.asarray(typed, sycl_queue=self._queue)

    def get(self, tensor: Any) -> Floats:
        # dpctl orders its copies only after its own work.
        self._queue.wait()
        return np.asarray(self._arrays.asnumpy(tensor), np.float32)

    def _find(self, cache: Cache, index: int) -> Any:
        """Leaves the queue on the cache's device, and returns that device.

        dpctl cannot tell a discrete GPU from an integrated one, as the library does to choose a
        platform. But the library refuses a queue of any other device, so each is offered in turn.
        """
        dpctl = importlib.import_module("dpctl")
        listed = (platform.get_devices() for platform in dpctl.get_platforms())
        candidates = [devices[index] for devices in listed if index < len(devices)]
        refusals = []
        for device in sorted(candidates, key=lambda each: not each.is_gpu):
            self._queue = dpctl.SyclQueue(device, property="in_order")
            row = self.put(np.zeros((1, 1, _LAYER.head_dim), np.float32), "f32")
            try:
                with cache.step({cache.new_sequence(): 1}) as step:
                    self.get(attention(step=step, layer=0, query=row, key=row, value=row))
            except DeviceError as error:
                refusals.append(f" On {device.name.strip()}: {error}")
            else:
                return device
        raise DeviceError(f"dpctl has no device that serves as {self.name}.{''.join(refusals)}")


def _other_than_a_gpu(device: Any) -> str:
    return "a CPU, not a GPU" if device.is_cpu else "not a GPU"
