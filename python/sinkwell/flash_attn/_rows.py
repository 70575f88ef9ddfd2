"""A call's tensors and rule as the kernels of every device take them, and its results back."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._errors import ArgumentError, shown
from ._call import Call
from ._lengths import INTEGERS
from ._shapes import FP8, lse_shape, output_dtype, output_shape

_UNBOUNDED = 2**40  # no position reaches this


class Rule(NamedTuple):
    """As in `borrowed.attention`."""

    window: int | None
    ahead: int | None
    chunk: int | None
    softcap: float | None


def read_rule(call: Call) -> Rule:
    left, right = _read_window(call)
    return Rule(
        window=min(left + 1, _UNBOUNDED) if left >= 0 else None,
        ahead=min(right, _UNBOUNDED) if right >= 0 else None,
        chunk=call.attention_chunk if (call.attention_chunk or 0) > 0 else None,
        softcap=None if call.softcap is None or call.softcap <= 0 else call.softcap,
    )


def _read_window(call: Call) -> tuple[int, int]:
    left, right = -1, -1
    if (window := call.window_size) is not None:
        if window.shape != (2,) or window.dtype not in INTEGERS:
            raise ArgumentError(
                f"window_size is {shown(window)}, but must be two integers, (left, right)."
            )
        left, right = window.tolist()
    return left, 0 if call.causal else right


def rows_of(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim == 3 else tensor.flatten(0, 1)


def pages_of(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim == 4 else tensor.unsqueeze(0)


def widened(tensor: Tensor) -> Tensor:
    return tensor.bfloat16() if tensor.dtype in FP8 else tensor


def out_rows(call: Call, out: Tensor) -> Tensor:
    """A view of `out` if its strides allow one, or else a copy that `finish` writes back."""
    if out.numel() and any(n > 1 and s == 0 for n, s in zip(out.shape, out.stride(), strict=True)):
        raise ArgumentError("out is an expanded view, whose rows share memory. Pass out.clone().")
    rows = rows_of(out)
    if rows.data_ptr() != out.data_ptr():  # then borrowed cannot see where `out` lies
        start, end = _extent(out)
        for name, cache in (("k_cache", call.k_cache), ("v_cache", call.v_cache)):
            if cache.numel() and start < _extent(cache)[1] and _extent(cache)[0] < end:
                raise ArgumentError(f"out overlaps {name}. Give it memory of its own.")
    return rows


def _extent(tensor: Tensor) -> tuple[int, int]:
    last = sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def finish(call: Call, rows: Tensor, lse: Tensor | None) -> tuple[Tensor, Tensor]:
    dtype = output_dtype(call)
    if call.out is None:
        out = rows.to(dtype).view(output_shape(call))
    else:
        if rows.data_ptr() != call.out.data_ptr():
            call.out.copy_(rows.view(call.out.shape))
        out = rows.new_empty(0, dtype=dtype)
    if lse is None:
        return out, rows.new_empty(0, dtype=torch.float32)
    by_head = lse.new_empty(lse_shape(call))
    return out, by_head.copy_(lse.view(output_shape(call)[:-1]).transpose(-1, -2))
