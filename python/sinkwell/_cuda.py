"""Hands CUDA tensors to the binding, as the functions of the same names in `_frameworks` do others.

Nothing here reads one, since that would wait for the GPU.
"""

import sys
from typing import Any

from ._errors import ArgumentError, DeviceError
from ._frameworks import capsule, is_torch, require_plain, require_readable


def holds(tensor: Any) -> bool:
    return is_torch(tensor) and bool(tensor.is_cuda)


def stream_of(tensor: Any) -> int:
    """PyTorch's current stream on the tensor's device."""
    return int(sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream)


def launch_fields(tensor: Any) -> dict[str, object]:
    """The workspace comes from PyTorch, which knows how to keep it for a graph that is captured."""
    dtype = sys.modules["torch"].uint8
    return {
        "stream": stream_of(tensor),
        "workspace": lambda size: tensor.new_empty(size, dtype=dtype),
    }


def export(name: str, tensor: Any) -> object:
    return None if tensor is None else capsule(name, _checked(name, tensor))


def export_written(name: str, tensor: Any) -> object:
    from ._autograd import note_overwrite

    note_overwrite(name, _checked(name, tensor))
    return capsule(name, tensor)


def export_floats(name: str, tensor: Any) -> object:
    """One axis of numbers, as contiguous float32."""
    if tensor is None:
        return None
    require_plain(name, _checked(name, tensor))
    if tensor.ndim != 1:
        raise ArgumentError(f"{name} has shape {list(tensor.shape)}, but must have one axis.")
    return capsule(name, tensor.detach().resolve_neg().float().contiguous())


def export_integers(name: str, tensor: Any, axes: int = 1) -> object:
    if tensor is None:
        return None
    torch = sys.modules["torch"]
    require_readable(name, _checked(name, tensor))
    if tensor.dtype not in (torch.int32, torch.int64) or tensor.ndim != axes:
        raise ArgumentError(
            f"{name} is {tensor.dtype} of shape {list(tensor.shape)}, but must be int32 or int64 "
            f"with {axes} {'axis' if axes == 1 else 'axes'}."
        )
    return tensor.data_ptr(), tensor.dtype == torch.int64, tuple(tensor.shape), tensor.stride()


def _checked(name: str, tensor: Any) -> Any:
    if not holds(tensor):
        what = f"on {tensor.device}" if is_torch(tensor) else f"a {type(tensor).__name__}"
        raise DeviceError(f"{name} is {what}, but this call runs on cuda. Pass a CUDA tensor.")
    return tensor
