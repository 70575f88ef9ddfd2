"""Hands CUDA tensors to the binding, as the functions of the same names in `_frameworks` do others.

Nothing here reads one, since that would wait for the GPU.
"""

import sys
from typing import Any

from ._errors import ArgumentError, DeviceError
from ._frameworks import is_torch, require_plain


def holds(tensor: Any) -> bool:
    return getattr(tensor, "is_cuda", False) is True and is_torch(tensor)


def stream_of(tensor: Any) -> int:
    """PyTorch's current stream on the tensor's device."""
    return int(sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream)


def export(name: str, tensor: Any) -> Any:
    if not holds(tensor):
        what = f"on {tensor.device}" if is_torch(tensor) else f"a {type(tensor).__name__}"
        raise DeviceError(f"{name} is {what}, but this call runs on cuda. Pass a CUDA tensor.")
    require_plain(name, tensor)
    return tensor


def export_written(name: str, tensor: Any) -> object:
    from ._autograd import note_overwrite

    note_overwrite(name, export(name, tensor))
    return tensor


def export_floats(name: str, tensor: Any) -> object:
    """One axis of numbers, as contiguous float32."""
    if export(name, tensor).ndim != 1:
        raise ArgumentError(f"{name} has shape {list(tensor.shape)}, but must have one axis.")
    return tensor.detach().resolve_neg().float().contiguous()
