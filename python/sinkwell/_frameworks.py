"""Takes NumPy arrays and PyTorch tensors alike, without ever being the one to import PyTorch."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _dpctl
from ._errors import ArgumentError, DeviceError, shown
from ._limits import ALLOCATION_ERRORS, MOST_ITEMS, check_count, reraise


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def require_plain(name: str, values: object) -> None:
    """Refuses an array or a tensor whose memory is not its value. Anything else passes."""
    if isinstance(values, np.ndarray):
        if hasattr(values, "mask"):  # NumPy's masked arrays, and Astropy's
            raise ArgumentError(
                f"{name} is a masked array, whose mask would be ignored. Pass its filled() copy."
            )
    elif is_torch(values) and not _has_memory(values):
        raise _without_memory(name, values)


def _has_memory(tensor: Any) -> bool:
    """Wrappers such as DTensor and MaskedTensor have none, nor what is meta, freed or in vmap."""
    try:
        if tensor.is_nested:
            return False
        # A view of no memory has its offset for an address.
        return bool(
            tensor.data_ptr() > tensor.storage_offset() * tensor.itemsize or not tensor.numel()
        )
    except (RuntimeError, ValueError):  # A sparse one has no address to give.
        return False


def _without_memory(name: str, tensor: Any) -> ArgumentError:
    return ArgumentError(
        f"{name} is sparse, nested, or has no data of its own (a {type(tensor).__name__} on "
        f"{tensor.device}). Pass a plain tensor, outside vmap and torch.func."
    )


def as_array(values: Any) -> NDArray[Any]:
    """A list, array or tensor as an array, which holds objects if there is no better way."""
    try:
        if is_torch(values):
            if not _has_memory(values):
                return np.asarray(None)
            values = values.detach()
            values = (values.double() if values.is_floating_point() else values).numpy(force=True)
        elif _dpctl.holds(values):
            values = values.__array_namespace__().asnumpy(values)
        array: NDArray[Any] = np.asanyarray(values)  # A mask stays, for `to_numpy` to refuse.
        return array
    except (MemoryError, NotImplementedError, TypeError, ValueError):  # ragged, sparse or huge
        return np.asarray(None)


def to_numpy(
    name: str, values: Any, dtype: type[np.generic], most: int = MOST_ITEMS
) -> NDArray[Any]:
    """A list, array or tensor of numbers as a contiguous array with one axis."""
    is_ready = type(values) is np.ndarray and values.dtype == dtype and values.ndim == 1
    if is_ready and values.size <= most:
        return np.ascontiguousarray(values)
    require_plain(name, values)
    check_count(name, values, most)
    array, integers = np.asarray(as_array(values)), issubclass(dtype, np.integer)
    if array.dtype == dtype and array.ndim == 1:
        return np.ascontiguousarray(array)
    if array.ndim != 1 or (
        array.size > 0 and array.dtype.kind not in ("iu" if integers else "fiu")
    ):
        wanted = "integers of at most 64 bits" if integers else "numbers"
        raise ArgumentError(f"{name} is {shown(values)}, but must be a list of {wanted}.")
    converted = np.ascontiguousarray(array, dtype)
    if integers and not np.array_equal(converted, array):
        raise ArgumentError(
            f"{name} holds {array[converted != array][0]}, beyond {converted.dtype}."
        )
    return converted


def optional_numpy(name: str, values: Any, dtype: type[np.generic]) -> NDArray[Any] | None:
    return None if values is None else to_numpy(name, values, dtype)


def export(name: str, tensor: Any) -> object:
    """The array or tensor itself, once it is known to be one that the binding can hold."""
    if isinstance(tensor, np.ndarray):
        if type(tensor) is not np.ndarray:
            require_plain(name, tensor)
        return tensor
    if not is_torch(tensor):
        raise ArgumentError(
            f"{name} is a {type(tensor).__name__}, but must be a NumPy array or a PyTorch tensor. "
            "numpy.asarray makes one, and copies no buffer."
        )
    if not tensor.is_cpu:
        raise DeviceError(f"{name} is on {tensor.device}. Move it to the cpu.")
    if not _has_memory(tensor):
        raise _without_memory(name, tensor)
    return tensor


def optional_export(name: str, tensor: Any) -> object:
    return None if tensor is None else export(name, tensor)


def export_written(name: str, tensor: Any) -> object:
    """`export` for a tensor of the caller's that is about to be overwritten."""
    if not isinstance(export(name, tensor), np.ndarray):
        from ._autograd import note_overwrite

        note_overwrite(name, tensor)
    return tensor


def export_floats(name: str, values: Any) -> object:
    return to_numpy(name, values, np.float32)


def stream_of(tensor: Any) -> None:
    """The CPU has none."""


def after_call(out: Any, lse: Any, sources: Iterable[object]) -> None:
    """If autograd is following any of `sources`, a backward pass through a result will raise."""
    if out is None or isinstance(out, np.ndarray) or not sys.modules["torch"].is_grad_enabled():
        return
    from ._autograd import forbid_backward

    forbid_backward(out, sources)
    if is_torch(lse):
        forbid_backward(lse, (out,))


def empty_like(model: Any, shape: tuple[int, ...], *, float32: bool = False) -> Any:
    """A new tensor of the same kind as `model`, and of its dtype unless `float32`."""
    try:
        if isinstance(model, np.ndarray):
            return np.empty(shape, np.float32 if float32 else model.dtype)
        if float32:
            return model.new_empty(shape, dtype=sys.modules["torch"].float32)
        return model.new_empty(shape)  # Naming the dtype makes this much slower.
    except ALLOCATION_ERRORS as error:
        reraise(f"a result of shape {list(shape)}", error)
