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
    """Those of dpctl.tensor, and of dpnp, which has taken that module over."""
    kind = type(array)
    return hasattr(kind, "__sycl_usm_array_interface__") and hasattr(kind, "__array_namespace__")


class Call:
    """The arrays of one call, which are all on the queue of its first."""

    def __init__(self, first: Any) -> None:
        self._queue = first.sycl_queue
        self._held: list[object] = []

    def stream_of(self, array: Any) -> tuple[str, int]:
        return "xpu", int(self._queue.addressof_ref())

    def workspace(self, array: Any, size: int) -> tuple[object, int]:
        memory = sys.modules["dpctl.memory"].MemoryUSMDevice(size, alignment=16, queue=self._queue)
        self._held.append(memory)
        return memory, memory.__sycl_usm_array_interface__["data"][0]

    def export(self, name: str, array: Any) -> object:
        if not holds(array):
            raise DeviceError(
                f"{name} is a {type(array).__name__}, but this call takes dpctl's arrays. "
                "Move it to the call's device."
            )
        if array.sycl_queue != self._queue:  # Nothing orders the work of two.
            raise DeviceError(f"{name} is on another queue than the call's other arrays. Move it.")
        if array.dtype.name not in ("float32", "float16", "bool"):
            raise ArgumentError(f"{name} is {array.dtype}, but must be float32 or float16.")
        self._held.append(array)
        try:
            return array.__dlpack__(max_version=(1, 0))
        except Exception as error:  # Its class has no public name.
            raise DeviceError(f"{name} cannot be passed through DLPack: {error}") from error

    def export_written(self, name: str, array: Any) -> object:
        if holds(array) and not array.flags.writable:
            raise ArgumentError(f"{name} cannot be written to. Pass a writable array.")
        return self.export(name, array)

    def export_floats(self, name: str, array: Any) -> object:
        """One axis of numbers, as contiguous float32."""
        self.export(name, array)
        if array.ndim != 1:
            raise ArgumentError(f"{name} has shape {list(array.shape)}, but must have one axis.")
        floats = array.__array_namespace__().asarray(array, dtype="float32", order="C")
        return self.export(name, floats)

    def empty_like(self, model: Any, shape: tuple[int, ...], *, float32: bool = False) -> Any:
        dtype = "float32" if float32 else model.dtype
        try:
            return model.__array_namespace__().empty(shape, dtype=dtype, sycl_queue=self._queue)
        except ALLOCATION_ERRORS as error:
            reraise(f"a result of shape {list(shape)}", error)

    def after_call(self, out: Any, lse: Any, sources: Iterable[object]) -> None:
        """Keeps the call's arrays for as long as its work may use them."""
        done = sys.modules["dpctl"].event_status_type.complete
        event = self._queue.submit_barrier()
        with _lock:
            _in_use[:] = [each for each in _in_use if each[0].execution_status != done]
            _in_use.append((event, self._held))
