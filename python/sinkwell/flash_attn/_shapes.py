"""The shapes and dtypes of a call's queries, keys, values and results."""

import torch
from torch import Tensor

from .._errors import ArgumentError
from .._limits import MOST_SEQUENCES
from ._call import Call

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)


def output_shape(call: Call) -> tuple[int, ...]:
    """The query's with value_dim. As in sgl-kernel-xpu, `out` may join its first two axes."""
    shape = (*call.q.shape[:-1], *call.v_cache.shape[-1:])
    if call.out is not None and call.out.ndim == 3 and len(shape) == 4:
        return (shape[0] * shape[1], *shape[2:])
    return shape


def output_dtype(call: Call) -> torch.dtype:
    return torch.bfloat16 if call.q.dtype in FP8 else call.q.dtype


def lse_shape(call: Call) -> tuple[int, ...]:
    """The output's [..., tokens, heads] as [..., heads, tokens]."""
    shape = output_shape(call)
    return (*shape[:-3], *shape[-3:-1][::-1])


def check_tensors(call: Call) -> None:
    """Checks all that does not depend on the number of sequences."""
    q, keys, values = call.q, call.k_cache, call.v_cache
    _check_axes("q", q, "cu_seqlens_q", call.cu_seqlens_q is not None)
    if call.page_table is None:
        _check_axes("k_cache", keys, "cu_seqlens_k", call.cu_seqlens_k is not None)
    elif keys.ndim != 4 or keys.shape[1] == 0:
        raise ArgumentError(
            f"k_cache has shape {list(keys.shape)}, but with page_table must be "
            "[pages, page_size, kv_heads, dim]."
        )
    sequences = len(q) if call.cu_seqlens_q is None else call.cu_seqlens_q.numel() - 1
    if sequences > MOST_SEQUENCES:
        raise ArgumentError(f"q has {sequences} sequences, but may have at most {MOST_SEQUENCES}.")
    kv_heads, head_dim = keys.shape[-2:]
    _check_shape("v_cache", values, (*keys.shape[:-1], *values.shape[-1:]), "k_cache")
    _check_shape("q", q, (*q.shape[:-1], head_dim), "k_cache")
    if kv_heads == 0 or q.shape[-2] % kv_heads:
        raise ArgumentError(
            f"q has {q.shape[-2]} heads, which is no multiple of the {kv_heads} of k_cache."
        )

    _check_dtype("q", q, FLOATS + FP8)
    _check_dtype("k_cache", keys, (q.dtype, *FP8), f", since q is {q.dtype}")
    _check_dtype("v_cache", values, (keys.dtype,), ", like k_cache")
    if call.qv is not None:
        _check_shape("qv", call.qv, (*q.shape[:-1], values.shape[-1]), "q and v_cache")
        _check_dtype("qv", call.qv, (q.dtype,), ", like q")
    if call.out is not None:
        _check_shape("out", call.out, output_shape(call), "q and v_cache")
        _check_dtype("out", call.out, (output_dtype(call),), f", since q is {q.dtype}")
    if call.sinks is not None:
        _check_shape("sinks", call.sinks, (q.shape[-2],), "the heads of q")

    if (call.k is None) != (call.v is None):
        raise ArgumentError("only one of k and v is given. Pass both to append, or neither.")
    if call.k is not None and call.v is not None:
        _check_axes("k", call.k, "cu_seqlens_k_new", call.cu_seqlens_k_new is not None)
        tokens = call.k.shape[:-2]
        _check_shape("k", call.k, (*tokens, kv_heads, head_dim), "k_cache")
        _check_shape("v", call.v, (*tokens, *values.shape[-2:]), "k and v_cache")
        _check_dtype("k", call.k, (keys.dtype, q.dtype), ", like k_cache or q")
        _check_dtype("v", call.v, (call.k.dtype,), ", like k")


def _check_axes(name: str, tensor: Tensor, offsets: str, ragged: bool) -> None:
    if tensor.ndim != (3 if ragged else 4):
        wanted = (
            f"with {offsets} must be [tokens, heads, dim]"
            if ragged
            else "must be [batch, tokens, heads, dim]"
        )
        raise ArgumentError(f"{name} has shape {list(tensor.shape)}, but {wanted}.")


def _check_shape(name: str, tensor: Tensor, shape: tuple[int, ...], model: str) -> None:
    if tensor.shape != shape:
        raise ArgumentError(
            f"{name} has shape {list(tensor.shape)}, but must have {list(shape)} to match {model}."
        )


def _check_dtype(name: str, tensor: Tensor, dtypes: tuple[torch.dtype, ...], why: str = "") -> None:
    if tensor.dtype not in dtypes:
        wanted = " or ".join(str(dtype) for dtype in dict.fromkeys(dtypes))
        raise ArgumentError(f"{name} is {tensor.dtype}, but must be {wanted}{why}.")
