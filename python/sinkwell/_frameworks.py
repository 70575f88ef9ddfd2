"""Takes NumPy arrays and PyTorch tensors alike, without ever being the one to import PyTorch."""

import reprlib
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import ArgumentError, DeviceError

_NUMPY_FLOATS = (np.dtype(np.float32), np.dtype(np.float16))


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_numpy(name: str, values: Any, dtype: type[np.generic]) -> NDArray[Any]:
    """A list, array or tensor of numbers as a contiguous array with one axis."""
    try:
        array = np.asarray(values.tolist() if is_torch(values) else values)
    except ValueError:  # ragged
        array = np.asarray(None)
    kinds, wanted = ("iu", "integers") if issubclass(dtype, np.integer) else ("fiu", "numbers")
    if array.ndim != 1 or (array.size > 0 and array.dtype.kind not in kinds):
        raise ArgumentError(f"{name} is {reprlib.repr(values)}, but must be a list of {wanted}.")
    return np.ascontiguousarray(array, dtype)


def export(name: str, tensor: Any) -> object:
    """Checks a [tokens, heads, dim] tensor, and returns what the binding reads it from."""
    if isinstance(tensor, np.ndarray):
        if tensor.ndim != 3 or tensor.dtype not in _NUMPY_FLOATS:
            raise _wrong_form(name, tensor)
        return tensor
    if not is_torch(tensor):
        raise ArgumentError(
            f"attention: {name} is a {type(tensor).__name__}, "
            "but must be a NumPy array or a PyTorch tensor."
        )
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise DeviceError(f"attention: {name} is on {tensor.device}. Move it to the cache's cpu.")
    if tensor.ndim != 3 or tensor.dtype not in (torch.float32, torch.bfloat16, torch.float16):
        raise _wrong_form(name, tensor)
    if tensor.layout is not torch.strided or tensor.is_neg():
        raise ArgumentError(f"attention: {name} is sparse or lazily negated. Pass a plain copy.")
    return torch.utils.dlpack.to_dlpack(tensor)  # several times quicker than Tensor.__dlpack__


def _wrong_form(name: str, tensor: Any) -> ArgumentError:
    return ArgumentError(
        f"attention: {name} is {tensor.dtype} of shape {list(tensor.shape)}, "
        "but must be float32, float16 or bfloat16 of shape [tokens, heads, dim]."
    )


def empty_like(model: Any, shape: tuple[int, ...], *, float32: bool = False) -> Any:
    """A new tensor of the same kind as `model`, and of its dtype unless `float32`."""
    if isinstance(model, np.ndarray):
        return np.empty(shape, np.float32 if float32 else model.dtype)
    return model.new_empty(shape, dtype=sys.modules["torch"].float32 if float32 else model.dtype)
