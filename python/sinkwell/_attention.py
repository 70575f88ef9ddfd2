"""The one `attention`, and the store without it."""

from typing import Any, Literal, TypeVar, overload

import numpy as np

from . import _core
from ._devices import device_of
from ._selection import selection

Tensor = TypeVar("Tensor")


@overload
def attention(
    *,
    step: _core.Step,
    layer: int,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: Any = None,
    alibi_slopes: Any = None,
    out: Tensor | None = None,
    return_lse: Literal[False] = False,
    spans: bool = True,
    select: Any = None,
    select_block: int = 1,
) -> Tensor: ...
@overload
def attention(
    *,
    step: _core.Step,
    layer: int,
    query: Tensor,
    return_lse: Literal[True],
    **options: Any,
) -> tuple[Tensor, Tensor]: ...
def attention(  # type: ignore[misc]
    *,
    step: _core.Step,
    layer: int,
    query: Any,
    key: Any = None,
    value: Any = None,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: Any = None,
    alibi_slopes: Any = None,
    out: Any = None,
    return_lse: bool = False,
    spans: bool = True,
    select: Any = None,
    select_block: int = 1,
) -> Any:
    """Store the step's keys and values for one layer, and attend over what each query sees.

    Tensors are NumPy's, PyTorch's or dpctl's, with any strides, and hold the step's sequences one
    after another. The GIL is released, and Ctrl-C cancels a long call. For a cache on a GPU, they
    are all on its device, `sinks` and `alibi_slopes` too. The work is then queued on PyTorch's
    current stream, or on the queue of a dpctl query.

    Args:
        step: The open step.
        layer: The layer's index in the cache.
        query: [tokens, query_heads, head_dim].
        key: [tokens, kv_heads, head_dim]. Not for a layer that shares.
        value: [tokens, kv_heads, value_dim]. Not for a layer that shares or has values in keys.
        scale: head_dim ** -0.5 unless given.
        softcap: Scaled scores become softcap * tanh(score / softcap).
        sinks: One logit per query head that joins the softmax denominator.
        alibi_slopes: One slope per query head; slope * distance is subtracted from each score.
        out: Where to write the result.
        return_lse: Also return the log of the softmax denominator.
        spans: False keeps this layer causal in a step that has spans.
        select: [tokens, kv_heads or 1, ids] integers. A query sees a key only if the
            rule allows it and this lists its block. Order and repeats do not matter, and -1 pads.
        select_block: Block i has the positions from i * select_block up to (i + 1) * select_block.

    Returns:
        [tokens, query_heads, value_dim], of the query's kind and dtype. With `return_lse`, a pair
        of that and float32 [tokens, query_heads].
    """
    device = device_of(query)
    export_floats = device.export_floats
    logits = None if sinks is None else export_floats("attention: sinks", sinks)
    slopes = (
        None if alibi_slopes is None else export_floats("attention: alibi_slopes", alibi_slopes)
    )
    listed = selection(select, select_block)
    # Plain arrays need no export. Skipping it is worth a tenth of a decode step on a small window.
    if type(query) is type(key) is type(value) is type(out) is np.ndarray and not return_lse:
        options = scale, softcap, logits, slopes
        _core.attend(step, layer, query, key, value, out, None, *options, None, spans, listed)
        return out

    export = device.export
    queries = export("attention: query", query)
    if out is None:
        out = device.empty_like(query, (*query.shape[:2], _core.value_dim(step, layer)))
        results = export("attention: out", out)
    else:
        results = device.export_written("attention: out", out)
    lse = device.empty_like(query, query.shape[:2], float32=True) if return_lse else None
    _core.attend(
        step,
        layer,
        queries,
        None if key is None else export("attention: key", key),
        None if value is None else export("attention: value", value),
        results,
        None if lse is None else export("attention: lse", lse),
        scale,
        softcap,
        logits,
        slopes,
        device.stream_of(query),
        spans,
        listed,
    )
    device.after_call(out, lse, (query, key, value, sinks, alibi_slopes))
    return (out, lse) if return_lse else out


def store(step: _core.Step, layer: int, key: Any, value: Any) -> None:
    """What `Step.store` calls."""
    device = device_of(key)
    keys = device.export("store: key", key)
    values = None if value is None else device.export("store: value", value)
    _core.store(step, layer, keys, values, device.stream_of(key))
    device.after_call(None, None, ())
