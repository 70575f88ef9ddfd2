"""The op as PyTorch sees it: its schema, its shapes, and a kernel for running it before export.

The arguments are written into every .pte, and integrations/executorch reads them in this order.
"""

import functools
from typing import Any

import torch

from .._core import Ring as RingLayout
from .._errors import ArgumentError
from .._frameworks import export, optional_export
from .._layer import Layer, Rope

# Tensors are [1, tokens, heads, dim]. A layer without keys and values reads another's memory.
CALL = (
    "Tensor query, Tensor? key, Tensor? value, Tensor? sinks, Tensor positions, "
    "Tensor(a!) memory, float? scale, float? softcap"
)
DESCRIPTION = (
    "int kv_heads, int value_dim, int sink_tokens, int? window, str key_storage, "
    "str value_storage, float[] frequencies, float magnitude, bool streaming, int max_forward, "
    "int? max_length"
)

_library = torch.library.Library("sinkwell", "FRAGMENT")
_library.define(f"ring_attention({CALL}, {DESCRIPTION}) -> Tensor")
_library.define(f"ring_attention.out({CALL}, {DESCRIPTION}, *, Tensor(b!) out) -> Tensor(b!)")


def describe(layer: Layer, max_forward: int, max_length: int | None) -> tuple[Any, ...]:
    """The arguments of DESCRIPTION."""
    rope = layer.rope or Rope(frequencies=())
    return (
        layer.kv_heads,
        layer.value_dim or layer.head_dim,
        layer.sink_tokens,
        layer.window,
        *((layer.storage,) * 2 if isinstance(layer.storage, str) else layer.storage),
        list(rope.frequencies or ()),
        float(rope.magnitude),
        layer.streaming,
        max_forward,
        max_length,
    )


@functools.lru_cache
def _layout(head_dim: int, shares: bool, *description: Any) -> RingLayout:
    kv_heads, value_dim, sink_tokens, window, keys, values, *rest = description
    frequencies, magnitude, streaming, max_forward, max_length = rest
    layer = Layer(
        kv_heads,
        head_dim,
        value_dim=value_dim,
        window=window,
        sink_tokens=sink_tokens,
        storage=(keys, values),
        rope=Rope(frequencies=frequencies, magnitude=magnitude) if frequencies else None,
        streaming=streaming,
        shares=0 if shares else None,
    )
    return RingLayout(layer, max_forward, max_length)


def _shapes(query: torch.Tensor, *arguments: Any) -> torch.Tensor:
    value_dim = arguments[8]
    return query.new_empty((*query.shape[:3], value_dim))


def _attend(
    query: torch.Tensor,
    key: torch.Tensor | None,
    value: torch.Tensor | None,
    sinks: torch.Tensor | None,
    positions: torch.Tensor,
    memory: torch.Tensor,
    scale: float | None,
    softcap: float | None,
    *description: Any,
) -> torch.Tensor:
    rows, tokens, heads, head_dim = query.shape
    if rows != 1 or tokens == 0:
        raise ArgumentError(f"input_ids is {rows} x {tokens}, but must be one row of tokens.")
    first = int(positions.flatten()[:1].sum())
    if positions.tolist() != list(range(first, first + tokens)):
        raise ArgumentError(f"cache_position must be {tokens} positions that count up by 1.")
    hashable = (tuple(each) if isinstance(each, list) else each for each in description)
    out = query.new_empty((1, tokens, heads, description[1]))
    _layout(head_dim, key is None, *hashable).attend(
        memory.numpy(),
        first,
        export("query", query[0]),
        optional_export("key", None if key is None else key[0]),
        optional_export("value", None if value is None else value[0]),
        export("out", out[0]),
        scale,
        softcap,
        optional_export("sinks", sinks),
    )
    return out


torch.library.register_fake("sinkwell::ring_attention", _shapes, lib=_library)
_library.impl("ring_attention", _attend, "CPU")
