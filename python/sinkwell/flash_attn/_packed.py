"""The forms of the functions that take several of q, k and v in one tensor."""

from typing import Any

from torch import Tensor

from .._errors import ArgumentError
from ._functions import flash_attn_func, flash_attn_varlen_func
from ._options import as_integer


def flash_attn_qkvpacked_func(qkv: Tensor, num_heads_q: int | None = None, **options: Any) -> Any:
    """`qkv` is [batch, tokens, 3, heads, dim], or [batch, tokens, all their heads, dim]."""
    function = "flash_attn_qkvpacked_func"
    if num_heads_q is None or not isinstance(qkv, Tensor) or qkv.ndim != 4:
        return flash_attn_func(*_unpack(function, "qkv", qkv, 5), **options)
    query_heads = as_integer(function, "num_heads_q", num_heads_q) or 0
    kv_heads, odd = divmod(qkv.shape[2] - query_heads, 2)
    if odd or min(query_heads, kv_heads) < 1:
        raise ArgumentError(
            f"{function}: num_heads_q is {num_heads_q}, but must leave as many of the "
            f"{qkv.shape[2]} heads of qkv for the keys as for the values."
        )
    return flash_attn_func(*qkv.split([query_heads, kv_heads, kv_heads], 2), **options)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, **options: Any) -> Any:
    return flash_attn_func(q, *_unpack("flash_attn_kvpacked_func", "kv", kv, 5), **options)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, **options: Any
) -> Any:
    q, k, v = _unpack("flash_attn_varlen_qkvpacked_func", "qkv", qkv, 4)
    return flash_attn_varlen_func(q, k, v, cu_seqlens, cu_seqlens, **options)


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, **options: Any) -> Any:
    k, v = _unpack("flash_attn_varlen_kvpacked_func", "kv", kv, 4)
    return flash_attn_varlen_func(q, k, v, **options)


def _unpack(function: str, name: str, packed: Tensor, axes: int) -> tuple[Tensor, ...]:
    """A tensor for each letter of `name`."""
    if not isinstance(packed, Tensor) or packed.ndim != axes or packed.shape[-3] != len(name):
        given = f"has shape {list(packed.shape)}" if isinstance(packed, Tensor) else "is no tensor"
        wanted = f"[{'batch, ' * (axes == 5)}tokens, {len(name)}, heads, dim]"
        raise ArgumentError(f"{function}: {name} {given}, but must be {wanted}.")
    return packed.unbind(-3)
