"""One layer's blocks of keys and values. It knows nothing of attention."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from .. import _core, _torch_gpu, borrowed
from .._errors import ArgumentError, DeviceError, shown
from .._layer import Layer
from .._limits import ALLOCATION_ERRORS, reraise
from .._torch_gpu import GPU_KINDS

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)


@dataclass
class KVScales:
    """An e4m3 cache stores key / key_scale and value / value_scale. Each is one number."""

    key_scale: Tensor
    value_scale: Tensor
    key_scale_cpu: float = field(init=False)
    value_scale_cpu: float = field(init=False)

    def __post_init__(self) -> None:
        self.key_scale_cpu = _read_scale("key_scale", self.key_scale)
        self.value_scale_cpu = _read_scale("value_scale", self.value_scale)


def _read_scale(name: str, scale: Tensor) -> float:
    number = torch.as_tensor(scale)
    if number.numel() != 1 or not 0 < number.item() < math.inf:
        raise ArgumentError(f"KVScales: {name} is {scale}, but must be one positive number.")
    return float(number.item())


def get_kv_scales(weights: Any, prefix: str) -> KVScales:
    """Read a layer's scales from a checkpoint. They are 1 if it has none.

    Args:
        weights: TGI's `Weights`, or anything with its `has_tensor`, `get_tensor` and `device`.
        prefix: The layer's name. Under it are `k_scale` and `v_scale`, or one `kv_scale` for both.
    """
    names = (f"{prefix}.k_scale", f"{prefix}.v_scale")
    if all(map(weights.has_tensor, names)):
        return KVScales(*(weights.get_tensor(name, to_dtype=False).float() for name in names))
    if weights.has_tensor(shared := f"{prefix}.kv_scale"):
        scale = weights.get_tensor(shared).float()
    else:
        scale = torch.ones((), dtype=torch.float32, device=weights.device)
    return KVScales(scale, scale)


class KVCache:
    """The keys and values of one layer. A token's slot is block * block_size + its offset.

    Args:
        num_blocks: How many blocks there are.
        num_heads: KV heads.
        head_size: The size of a key, and of a value.
        dtype: float32, float16, bfloat16, float8_e4m3fn or float8_e5m2.
        device: The CPU, or a CUDA or XPU device.
        block_size: Tokens in a block.
        layout: "HND" is [block, head, token, dim], and "NHD" is [block, token, head, dim].
    """

    def __init__(
        self,
        *,
        num_blocks: int,
        num_heads: int,
        head_size: int,
        dtype: torch.dtype,
        device: torch.device | str,
        block_size: int = 64,
        layout: Literal["HND", "NHD"] = "HND",
    ) -> None:
        for name, size, most in (
            ("num_blocks", num_blocks, 2**31 - 1),
            ("num_heads", num_heads, 65_536),
            ("head_size", head_size, 1024),
            ("block_size", block_size, 2**31 - 1),
        ):
            if not (hasattr(size, "__index__") and 1 <= size <= most):
                raise ArgumentError(f"KVCache: {name} is {shown(size)}, but must be 1 to {most:,}.")
        if dtype not in _FLOATS + _FP8:
            raise ArgumentError(f"KVCache: dtype is {dtype}, but must be one of {_FLOATS + _FP8}.")
        if torch.device(device).type not in ("cpu", *GPU_KINDS):
            raise DeviceError(f"KVCache: device is {device}, but must be cpu, cuda or xpu.")
        if torch.device(device).type in GPU_KINDS:
            # Refuses a device or a size that the back end lacks, before any allocation.
            _core.Cache([Layer(kv_heads=num_heads, head_dim=head_size)], device=str(device))
        if layout not in ("HND", "NHD"):
            raise ArgumentError(f"KVCache: layout is {layout!r}, but must be 'HND' or 'NHD'.")
        self.block_size = block_size
        self.layout = layout
        block = (num_heads, block_size) if layout == "HND" else (block_size, num_heads)
        try:
            key = torch.zeros(num_blocks, *block, head_size, dtype=dtype, device=device)
            self._blocks = (key, torch.zeros_like(key))
        except ALLOCATION_ERRORS as error:
            reraise(f"a KVCache of {num_blocks:,} blocks of {block_size:,} tokens", error)

    @property
    def kv_cache(self) -> tuple[Tensor, Tensor]:
        return self._blocks

    @property
    def key(self) -> Tensor:
        return self._blocks[0]

    @property
    def value(self) -> Tensor:
        return self._blocks[1]

    @property
    def dtype(self) -> torch.dtype:
        return self.key.dtype

    def can_scale(self, kv_scales: KVScales) -> bool:
        """Whether the scales change what is stored. As in TGI, only an e4m3 cache takes them."""
        given = (kv_scales.key_scale_cpu, kv_scales.value_scale_cpu)
        return self.dtype == torch.float8_e4m3fn and given != (1, 1)

    def store(self, *, key: Tensor, value: Tensor, slots: Tensor, kv_scales: KVScales) -> None:
        """Write [tokens, num_heads, head_size] keys and values: all, or after a refusal none.

        A batch's padding may have the slot -1, or share one slot, which takes its first token.
        """
        check_tokens("store", self, key, value)
        store_in_slots(*pages(self), key, value, slots, *scales(self, kv_scales))


def store_in_slots(
    key_pages: Tensor,
    value_pages: Tensor,
    key: Tensor,
    value: Tensor,
    slots: Tensor,
    key_scale: float | None,
    value_scale: float | None,
) -> None:
    """The pages are [block, token, head, dim], on any device."""
    if _torch_gpu.holds(key_pages):
        _core.store_on_gpu(
            _torch_gpu.export_written("store: key_pages", key_pages),
            _torch_gpu.export_written("store: value_pages", value_pages),
            _torch_gpu.export("store: key", key),
            _torch_gpu.export("store: value", value),
            _torch_gpu.export("store: slots", slots),
            key_scale,
            value_scale,
            _torch_gpu.stream_of(key_pages),
        )
        return
    new = borrowed.NewTokens(key, value, slots, key_scales=key_scale, value_scales=value_scale)
    borrowed.store(key_pages=key_pages, value_pages=value_pages, new=[new])


def pages(cache: KVCache) -> tuple[Tensor, Tensor]:
    """Views of the keys and the values as [block, token, head, dim]."""
    if cache.layout == "NHD":
        return cache.key, cache.value
    return cache.key.transpose(1, 2), cache.value.transpose(1, 2)


def scales(cache: KVCache, kv_scales: KVScales) -> tuple[float | None, float | None]:
    if not cache.can_scale(kv_scales):
        return None, None
    return kv_scales.key_scale_cpu, kv_scales.value_scale_cpu


def check_tokens(function: str, cache: KVCache, key: Tensor, value: Tensor) -> None:
    heads, size = cache.key.shape[1 if cache.layout == "HND" else 2], cache.key.shape[3]
    dtypes = _FLOATS if cache.dtype in _FP8 else (cache.dtype,)
    for name, tensor in (("key", key), ("value", value)):
        if not isinstance(tensor, Tensor):
            raise ArgumentError(
                f"{function}: {name} is a {type(tensor).__name__}, but must be a PyTorch tensor."
            )
        if tensor.dtype not in dtypes or tensor.shape != (*key.shape[:1], heads, size):
            raise ArgumentError(
                f"{function}: {name} is {tensor.dtype} of shape {list(tensor.shape)}, but this "
                f"cache takes {' or '.join(map(str, dtypes))} of shape [tokens, {heads}, {size}], "
                "with as many values as keys."
            )
