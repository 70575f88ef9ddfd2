"""Attention in float64, from its definition. It calls nothing in the library."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._layer import Layer, Rope
from .cases import Case
from .tokens import Tokens

Doubles = NDArray[np.float64]


def visible(layer: Layer, position: int) -> NDArray[np.int64]:
    """The positions of the keys that a query sees."""
    keys = np.arange(position + 1)
    if layer.chunk:
        near = keys // layer.chunk == position // layer.chunk
    else:
        near = position - keys < (layer.window or len(keys))
    return np.flatnonzero(near | (keys < layer.sink_tokens))


def _rotated(rope: Rope | None, rows: NDArray[Any], places: NDArray[np.int64]) -> Doubles:
    """Of [tokens, heads, dim]. The cases set nothing in a Rope but `dims`."""
    turned = rows.astype(np.float64)
    if rope:
        half = (rope.dims or rows.shape[-1]) // 2
        angles = np.outer(places, 1e4 ** (-np.arange(half) / half))[:, None]
        pairs = (turned[..., :half] + 1j * turned[..., half : 2 * half]) * np.exp(1j * angles)
        turned[..., :half], turned[..., half : 2 * half] = pairs.real, pairs.imag
    return turned


def attend(case: Case, tokens: Tokens, position: int) -> tuple[Doubles, Doubles]:
    """One token's output and lse. Streaming numbers the visible keys from 0, without gaps."""
    layer = case.layer
    seen = visible(layer, position)
    places = np.arange(len(seen), dtype=np.int64) if layer.streaming else seen
    query = _rotated(layer.rope, tokens.query[[position]], places[-1:])
    keys = _rotated(layer.rope, tokens.key[seen], places)
    groups = query.reshape(layer.kv_heads, -1, layer.head_dim)
    scores = np.einsum("kgd,jkd->kgj", groups, keys).reshape(case.heads, -1) / layer.head_dim**0.5
    if case.softcap:
        scores = case.softcap * np.tanh(scores / case.softcap)
    if tokens.slopes is not None:
        scores -= np.outer(tokens.slopes, places[-1] - places)
    total = np.exp(scores).sum(axis=1)
    if tokens.sinks is not None:
        total += np.exp(tokens.sinks.astype(np.float64))
    weights = (np.exp(scores) / total[:, None]).reshape(layer.kv_heads, -1, len(seen))
    out = np.einsum("kgj,jkd->kgd", weights, tokens.value[seen].astype(np.float64))
    return out.reshape(case.heads, -1), np.log(total)
