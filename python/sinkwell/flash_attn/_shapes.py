"""The shapes and dtypes of a call's results, for a compiler that has no data to run it on."""

import torch

from ._call import Call


def output_shape(call: Call) -> tuple[int, ...]:
    """The query's with value_dim. As in sgl-kernel-xpu, `out` may join its first two axes."""
    shape = (*call.q.shape[:-1], *call.v_cache.shape[-1:])
    if call.out is not None and call.out.ndim == 3 and len(shape) == 4:
        return (shape[0] * shape[1], *shape[2:])
    return shape


def output_dtype(call: Call) -> torch.dtype:
    is_fp8 = call.q.dtype in (torch.float8_e4m3fn, torch.float8_e5m2)
    return torch.bfloat16 if is_fp8 else call.q.dtype


def lse_shape(call: Call) -> tuple[int, ...]:
    """The output's [..., tokens, heads] as [..., heads, tokens]."""
    shape = output_shape(call)
    return (*shape[:-3], *shape[-3:-1][::-1])
