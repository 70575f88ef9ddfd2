"""Makes rows from what a DynamicCache holds.

A row is put together on the host, and then loaded like a saved one. That gives it just the reserve
for rewinding that the stock layers have the keys for.
"""

from array import array
from collections.abc import Callable
from typing import Any

import torch
from transformers.cache_utils import DynamicCache

from ..._core import Cache
from ..._errors import ArgumentError
from ..._layer import Layer
from .._model.layout import kept_window
from .._text.history import History
from .._text.pool import Pool
from .._text.rows import Row, State
from .._text.spread_pool import SpreadPool, SpreadSequence
from .tensors import Pair, as_stored, stock_sizes, stores

CHUNK = 4096

# One row's last tokens in each layer that stores, as [tokens, heads, dim].
Held = dict[int, Pair]


def stock_columns(stock: object, layers: list[Layer | None]) -> int:
    if not isinstance(stock, DynamicCache):
        raise ArgumentError(
            f"from_dynamic: cache is a {type(stock).__name__}, but must be a DynamicCache."
        )
    return int(stock.get_seq_length(next(i for i, layer in enumerate(layers) if layer)))


def rows_from_stock(
    stock: Any,
    pool: Pool,
    marks: torch.Tensor,
    is_token: torch.Tensor,
    read_first: Callable[[torch.Tensor], Held],
) -> list[Row]:
    """Both tensors are [rows, columns]. `read_first` runs the model on one token."""
    storing = {index: layer for index, layer in enumerate(pool.layers) if layer and stores(layer)}
    for index, layer in storing.items():
        _check_layer(stock, index, layer, *is_token.shape)
    rows = []
    for number, kept in enumerate(is_token):
        tokens = marks[number][kept]
        held = {index: _held(stock.layers[index], number, kept) for index in storing}
        lost = {index: len(tokens) - len(keys) for index, (keys, _) in held.items()}
        for index, layer in storing.items():
            _require_visible(number, index, layer, lost[index], len(tokens))
        if max(lost.values()) == 1:
            # A text as long as its window can go back to any length, but stock has dropped one key.
            first = read_first(tokens[:1])
            for index in filter(lost.get, storing):
                keys, values = (
                    torch.cat([a.to(b.dtype), b])
                    for a, b in zip(first[index], held[index], strict=True)
                )
                held[index] = keys, values
        rewind = 0 if max(lost.values()) > 1 else pool.limits["rewind"]
        parts = pool.parts if isinstance(pool, SpreadPool) else [pool]
        made = [part.load(_saved(part.layers, held, len(tokens), rewind))[0] for part in parts]
        row = Row(
            SpreadSequence(made) if isinstance(pool, SpreadPool) else made[0],  # type: ignore[arg-type]
            padding=(~kept).nonzero()[:, 0].tolist(),
            history=History(array("q", tokens.tolist())),
            state=_state(stock, number) if len(tokens) else {},
        )
        row.compact()
        rows.append(row)
    return rows


def _check_layer(stock: Any, index: int, layer: Layer, rows: int, columns: int) -> None:
    own = stock.layers[index] if index < len(stock.layers) else None
    for name, size in zip(("keys", "values"), stock_sizes(layer), strict=True):
        shape = list(getattr(getattr(own, name, None), "shape", ()))
        if shape[:2] + shape[3:] != [rows, layer.kv_heads, size] or shape[2] > columns:
            raise ArgumentError(
                f"from_dynamic: layer {index} has {name} of shape {shape}, but this model and "
                f"input_ids need {[rows, layer.kv_heads, columns, size]}."
            )
    if (seen := int(stock.get_seq_length(index))) != columns:
        raise ArgumentError(
            f"from_dynamic: layer {index} has seen {seen} columns, but the first has {columns}."
        )


def _held(layer: Any, row: int, is_token: torch.Tensor) -> Pair:
    kept = is_token[len(is_token) - layer.keys.shape[2] :]
    keys, values = (
        each[row].detach().cpu().transpose(0, 1)[kept] for each in (layer.keys, layer.values)
    )
    return keys, values


def _require_visible(row: int, index: int, layer: Layer, lost: int, length: int) -> None:
    first_seen = (
        length - length % layer.chunk
        if layer.chunk
        else length + 1 - (kept_window(layer) or length + 1)
    )
    if lost and layer.sink_tokens:
        raise ArgumentError(
            f"from_dynamic: layer {index} has dropped the first tokens of row {row}, which "
            f"sink_tokens={layer.sink_tokens} needs. Give sink_tokens=0, or read the text afresh."
        )
    if lost > max(first_seen, 0):
        raise ArgumentError(
            f"from_dynamic: layer {index} has dropped tokens of row {row} that its window still "
            "needs, as it does if padding follows a token. Read the text afresh."
        )


def _saved(layers: list[Layer | None], held: Held, length: int, rewind: int) -> bytes:
    """Zeros stand for the tokens that no query will see."""
    cache = Cache(layers, rewind=rewind)
    sequence = cache.new_sequence()
    for start in range(0, length, CHUNK):
        count = min(CHUNK, length - start)
        with cache.step({sequence: count}) as step:
            for index, layer in enumerate(layers):
                if layer and stores(layer):
                    pair = (
                        _tokens(each, start - length + len(each), count) for each in held[index]
                    )
                    step.store(index, **as_stored(layer, start, *pair))
    return sequence.to_bytes()


def _tokens(tensor: torch.Tensor, start: int, count: int) -> torch.Tensor:
    """`tensor[start : start + count]`, with zeros before its beginning."""
    own = tensor[max(start, 0) : max(start + count, 0)]
    return own if start >= 0 else torch.nn.functional.pad(own, (0, 0, 0, 0, count - len(own), 0))


def _state(stock: Any, row: int) -> State:
    state = {}
    for place, layer in enumerate(stock.layers):
        for kind in ("conv", "recurrent"):
            for index, rows in getattr(layer, f"{kind}_states", {}).items():
                if rows is not None:
                    # After drafts, a convolution's state may have older inputs too.
                    own = (
                        rows[row, ..., -layer.conv_kernel_size[index] :]
                        if kind == "conv"
                        else rows[row]
                    )
                    state[f"{place}.{kind}.{index}"] = own.detach().clone()
    return state
