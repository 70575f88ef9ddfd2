"""Hands PyTorch's tensors on a GPU to the binding, as `_frameworks` does those of the host.

Nothing here reads one, since that would wait for the GPU.
"""

import sys
from typing import Any, NamedTuple

from ._errors import ArgumentError, DeviceError
from ._frameworks import after_call as after_call
from ._frameworks import empty_like as empty_like
from ._frameworks import is_torch, require_plain

GPU_KINDS = ("cuda", "xpu")


def holds(tensor: Any) -> bool:
    flags = (getattr(tensor, "is_cuda", False), getattr(tensor, "is_xpu", False))
    return (flags[0] is True or flags[1] is True) and is_torch(tensor)


def stream_of(tensor: Any) -> tuple[str, int]:
    """The kind of the tensor's device, and the address of PyTorch's current stream on it."""
    torch, device = sys.modules["torch"], tensor.device
    if device.type == "xpu":
        return "xpu", int(torch.xpu.current_stream(device).sycl_queue)
    return "cuda", int(torch.cuda.current_stream(device).cuda_stream)


def workspace(tensor: Any, size: int) -> tuple[object, int]:
    """So many bytes beside the tensor, and their address."""
    memory = tensor.new_empty(size, dtype=sys.modules["torch"].uint8)
    return memory, memory.data_ptr()


def current_xpu() -> int:
    torch = sys.modules.get("torch")
    return int(torch.xpu.current_device()) if torch and torch.xpu.is_initialized() else 0


def current_stream(index: int) -> int:
    """PyTorch's on a CUDA device. Without PyTorch it is the default stream."""
    torch = sys.modules.get("torch")
    return 0 if torch is None else int(torch.cuda.current_stream(index).cuda_stream)


class TorchMemory(NamedTuple):
    """What the binding needs to allocate through PyTorch's stable C interface."""

    device_index: int
    # The rest are the addresses of `_FUNCTIONS`.
    enter_device: int
    leave_device: int
    allocate: int
    free: int
    get_stream: int


_FUNCTIONS = (
    "aoti_torch_create_cuda_guard",
    "aoti_torch_delete_cuda_guard",
    "aoti_torch_cuda_caching_allocator_raw_alloc",
    "aoti_torch_cuda_caching_allocator_raw_delete",
    "aoti_torch_get_current_cuda_stream",
)


def torch_memory(index: int | None) -> TorchMemory | None:
    """None unless PyTorch has been imported, has the device, and is new enough to lend memory."""
    torch = sys.modules.get("torch")
    if torch is None or not 0 <= (index or 0) < torch.cuda.device_count():
        return None
    import ctypes

    library = ctypes.CDLL(torch._C.__file__)
    if not all(hasattr(library, name) for name in _FUNCTIONS):
        return None
    current = torch.cuda.current_device()  # This also starts PyTorch's allocator.
    addresses = (ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in _FUNCTIONS)
    return TorchMemory(current if index is None else index, *addresses)


def export(name: str, tensor: Any) -> Any:
    if not holds(tensor):
        what = f"on {tensor.device}" if is_torch(tensor) else f"a {type(tensor).__name__}"
        raise DeviceError(f"{name} is {what}, but this call runs on a GPU. Move it there.")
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
