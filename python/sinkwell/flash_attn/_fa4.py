"""Where the arguments and results of FA4 mean something else than those of the other versions."""

import functools
from collections.abc import Callable
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from .._errors import ArgumentError
from ._functions import flash_attn_varlen_func

_LATENT_DIM = 512  # a tensor of this size that is both k and v is taken for MLA's latent


def as_in_fa4(function: Callable[..., Any]) -> Callable[..., Any]:
    """FA4 always returns a pair. With `qv` it needs no `q` and `k`, and its lse has heads last."""

    @functools.wraps(function)
    def paired(*, q: Any, k: Any, v: Any, qv: Any = None, **options: Any) -> tuple[Any, Any]:
        if k is v and isinstance(v, Tensor) and v.shape[-1:] == (_LATENT_DIM,):
            q, k, qv = None, None, q if qv is None else qv
        heads_last = qv is not None
        if q is None and k is None:
            q, k, qv = qv, v, None
        result = _attend(function, q, k, v, options | {"qv": qv})
        if isinstance(result, Tensor):
            return result, None
        return result[0], result[1].mT.contiguous() if heads_last else result[1]

    return paired


def _attend(function: Callable[..., Any], q: Any, k: Any, v: Any, options: dict[str, Any]) -> Any:
    """One negative side of a window is a distance too, which puts the window beside the query.

    Sequences align at their ends, so leaving off the keys that no query sees moves each query back
    to its window, and leaving off the queries that see no key moves the others forward to theirs.
    """
    window = options.get("window_size")
    if not (isinstance(window, (tuple, list)) and len(window) == 2 and all(map(_is_side, window))):
        return function(q, k, v, **options)
    left, right = window[0], 0 if options.get("causal") else window[1]
    if left is not None and right is not None and left + right < 0:
        return function(q, k, v, **options | {"window_size": None})
    width = None if left is None or right is None else left + right
    if right is not None and right < 0:
        moved = {"window_size": (width, 0), "seqused_k": _shortened("k", k, right, options)}
    elif left is not None and left < 0:
        moved = {"window_size": (0, width), "seqused_q": _shortened("q", q, left, options)}
    else:
        return function(q, k, v, **options)
    result = flash_attn_varlen_func(q, k, v, **options | moved)
    if isinstance(result, Tensor) or (sinks := options.get("learnable_sink")) is None:
        return result
    return result[0], result[1].maximum(sinks.float().unsqueeze(-1))  # for the queries left off


def _is_side(side: Any) -> bool:
    return side is None or isinstance(side, (Integral, torch.SymInt))


def _shortened(name: str, tokens: Any, change: int, options: dict[str, Any]) -> Any:
    """Each sequence's count of queries or of keys, plus the negative `change`."""
    used, offsets = options.get(f"seqused_{name}"), options.get(f"cu_seqlens_{name}")
    table = options.get("page_table") if name == "k" else None
    if not all(x is None or isinstance(x, Tensor) for x in (used, offsets, table)):
        raise ArgumentError(
            f"With a negative side of window_size, the lengths of {name} must be tensors."
        )
    if used is None and offsets is not None:
        used = offsets.flatten().diff()
    if used is None:
        if not isinstance(tokens, Tensor) or tokens.ndim != 4:
            return None  # the call refuses it by name
        pages = 1 if table is None else table.shape[-1]
        used = torch.full((), tokens.shape[1] * pages, device="cpu")
    return (used + max(change, -(2**31 - 1))).clamp(min=0)
