"""A layer's keys and values in the form that transformers' own caches have."""

from typing import Any

import torch

from ..._layer import Layer, Rope
from .._model.layout import kept_window
from .._model.transfers import CPU
from .._text.batch import Batch
from .._text.joined_pool import JoinedPool, home_of, on_device_of
from .._text.pool import Pool
from .._text.rows import Row
from .._text.spread_pool import SpreadPool

Pair = tuple[torch.Tensor, torch.Tensor]


def is_in_this_process(pool: Pool) -> bool:
    return type(pool) in (Pool, SpreadPool, JoinedPool)


def stores(layer: Layer | None) -> bool:
    return layer is not None and layer.shares is None


def token_columns(row: Row) -> torch.Tensor:
    """[columns] on the host, False for padding."""
    is_token = torch.ones(row.columns, dtype=torch.bool, device=CPU)
    is_token[row.padding] = False
    return is_token


def read_row(pool: Pool, row: Row, index: int) -> tuple[torch.Tensor, Pair]:
    """The positions that the row's next token sees, and their [tokens, heads, dim]."""
    sequence = on_device_of(index, *home_of(pool, row.sequence))
    positions, keys, values = map(torch.from_numpy, sequence.read(index))
    layer: Any = pool.layers[index]
    # A model with a latent caches that as its keys, and the rotated channels as its values.
    return positions, (values, keys[..., values.shape[2] :]) if layer.values_in_keys else (
        keys,
        values,
    )


def as_stored(layer: Layer, first: int, keys: torch.Tensor, values: torch.Tensor) -> dict[str, Any]:
    """The arguments of the `store` that `read_row` gives back as these, from position `first`."""
    rotated = values if layer.values_in_keys else keys
    plain = rotated if layer.rope is None else _unrotated(rotated, layer.rope, first)
    if layer.values_in_keys:
        return {"key": torch.cat([keys, plain], 2), "value": None}
    return {"key": plain, "value": values}


def stock_sizes(layer: Layer) -> tuple[int, int]:
    """The last axis of the keys, and that of the values."""
    value_dim = layer.value_dim or layer.head_dim
    return (
        (value_dim, layer.head_dim - value_dim)
        if layer.values_in_keys
        else (layer.head_dim, value_dim)
    )


def layer_tensors(batch: Batch, index: int, dtype: torch.dtype) -> Pair:
    """[rows, heads, columns, dim]: the last columns, as many as the layer's next token may see."""
    layer: Any = batch.pool.layers[index]
    reach = kept_window(layer) or layer.chunk
    width = min(batch.columns, layer.sink_tokens + reach - 1) if reach else batch.columns
    keys, values = (
        torch.zeros(len(batch.rows), layer.kv_heads, width, size, dtype=dtype, device=CPU)
        for size in stock_sizes(layer)
    )
    for number, row in enumerate(batch.rows):
        positions, pair = read_row(batch.pool, row, index)
        if layer.sink_tokens and width < batch.columns:  # They move up to the window.
            places = torch.arange(width - len(positions), width, device=CPU)
        else:
            places = token_columns(row).nonzero()[positions, 0] - (batch.columns - width)
        kept = slice(int((places < 0).sum()), None)
        for whole, own in zip((keys, values), pair, strict=True):
            whole[number][:, places[kept]] = own[kept].transpose(0, 1).to(dtype)
    device = batch.pool.devices[index]
    return keys.to(device), values.to(device)


def _unrotated(keys: torch.Tensor, rope: Rope, first: int) -> torch.Tensor:
    if rope.frequencies is None:
        dims = rope.dims or keys.shape[2]
        frequencies = [(rope.theta or 1e4) ** (-i / dims) for i in range(0, dims, 2)]
    else:
        frequencies = list(rope.frequencies)
    pairs = len(frequencies)
    positions = torch.arange(first, first + len(keys), dtype=torch.float64, device=CPU)
    angles = positions[:, None, None] * positions.new_tensor(frequencies)
    cos, sin = ((part / rope.magnitude).float() for part in (angles.cos(), angles.sin()))
    plain = keys.to(torch.float32, copy=True)
    if rope.interleaved:
        a, b = plain[..., 0 : 2 * pairs : 2], plain[..., 1 : 2 * pairs : 2]
    else:
        a, b = plain[..., :pairs], plain[..., pairs : 2 * pairs]
    a[:], b[:] = a * cos + b * sin, b * cos - a * sin
    return plain
