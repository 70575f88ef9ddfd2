"""Hands dpctl's arrays to the binding through DLPack, as `_frameworks` does the host's arrays.

Nothing here reads one, since that would wait for the device.
"""

import sys
import threading
from collections.abc import Iterable
from typing import Any

from ._errors import ArgumentError, DeviceError
from ._limits import ALLOCATION_ERRORS, reraise

# dpctl frees an array at once, so those of each call stay here until its work is done.
_in_use: list[tuple[Any, list[object]]] = []
_lock = threading.Lock()


def holds(array: Any) -> bool:
    module = sys.modules.get("dpctl.tensor")
    return module is not None and isinstance(array, module.usm_ndarray)


def stream_of(array: Any) -> tuple[str, int]:
    return "xpu", int(array.sycl_queue.addressof_ref())


def workspace(array: Any, size: int) -> tuple[object, int]:
    memory = sys.modules["dpctl.memory"].MemoryUSMDevice(size, alignment=16, queue=array.sycl_queue)
    return memory, memory.__sycl_usm_array_interface__["data"][0]


def export(name: str, array: Any) -> object:
    if not holds(array):
        raise DeviceError(
            f"{name} is a {type(array).__name__}, but this call takes dpctl's arrays. "
            "dpctl.tensor.asarray makes one."
        )
    if array.dtype.name not in ("float32", "float16", "bool"):
        raise ArgumentError(f"{name} is {array.dtype}, but must be float32 or float16.")
    try:
        return array.__dlpack__(max_version=(1, 0))
    except sys.modules["dpctl.tensor._dlpack"].DLPackCreationError as error:
        raise DeviceError(f"{name} cannot be passed through DLPack: {error}") from error


def export_written(name: str, array: Any) -> object:
    if holds(array) and not array.flags.writable:
        raise ArgumentError(f"{name} cannot be written to. Pass a writable array.")
    return export(name, array)


def export_floats(name: str, array: Any) -> object:
    """One axis of float32, without gaps."""
    capsule = export(name, array)
    if array.ndim != 1 or array.dtype.name != "float32" or not array.flags.c_contiguous:
        raise ArgumentError(f"{name} must be contiguous float32 with one axis. Pass such a copy.")
    return capsule


def empty_like(model: Any, shape: tuple[int, ...], *, float32: bool = False) -> Any:
    dtype = "float32" if float32 else model.dtype
    try:
        return sys.modules["dpctl.tensor"].empty(shape, dtype=dtype, sycl_queue=model.sycl_queue)
    except ALLOCATION_ERRORS as error:
        reraise(f"a result of shape {list(shape)}", error)


def after_call(out: Any, lse: Any, sources: Iterable[object]) -> None:
    """Keeps a call's arrays for as long as its work may use them."""
    done = sys.modules["dpctl"].event_status_type.complete
    event = out.sycl_queue.submit_barrier()
    with _lock:
        _in_use[:] = [each for each in _in_use if each[0].execution_status != done]
        _in_use.append((event, [out, lse, *sources]))
