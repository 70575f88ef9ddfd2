"""Copies a batch into a DynamicCache."""

from typing import Any

import torch
from transformers.cache_utils import DynamicCache

from ..._errors import ArgumentError
from ..._layer import Layer
from .._text.batch import Batch
from .._text.sources import Source
from .tensors import layer_tensors, stores


def to_stock(batch: Batch, decoder: Any) -> DynamicCache:
    stock = DynamicCache(config=decoder.config)
    if not batch.columns:
        return stock
    for row in batch.rows:
        row.require_no_source("to_dynamic")
        if row.shift:
            raise ArgumentError(
                "to_dynamic: an image has shifted the positions of this text, which a DynamicCache "
                "has no place for."
            )
    layers: Any = stock.layers
    storing = {
        index: layer for index, layer in enumerate(batch.pool.layers) if layer and stores(layer)
    }
    for index, layer in storing.items():
        _require_same_keys(batch, index, layer, getattr(layers[index], "sliding_window", None))
    for index in storing:
        keys, values = layer_tensors(batch, index, decoder.dtype)
        width = min(batch.columns, getattr(layers[index], "sliding_window", batch.columns))
        # What an imposed window has left out is padding.
        missing = (0, 0, max(0, width - keys.shape[2]), 0)
        layers[index].update(*(torch.nn.functional.pad(each, missing) for each in (keys, values)))
        if hasattr(layers[index], "cumulative_length"):
            layers[index].cumulative_length = batch.columns
    _put_states(batch, layers)
    return stock


def _require_same_keys(batch: Batch, index: int, layer: Layer, stock_window: int | None) -> None:
    """The next token must see in the stock layer what it would see here."""
    reach = layer.window or layer.chunk
    for number, row in enumerate(batch.rows):
        length = row.sequence.length
        is_imposed = layer.window and (layer.sink_tokens or layer.window != stock_window)
        if is_imposed and length >= min(
            layer.sink_tokens + (layer.window or 0), stock_window or length + 1
        ):
            raise ArgumentError(
                f"to_dynamic: row {number} has outgrown window={layer.window}, and a DynamicCache "
                f"would attend other keys in layer {index}. Give the model the text afresh."
            )
        has_gap = row.padding and row.padding[-1] >= len(row.padding)
        if reach and has_gap and batch.columns >= reach:
            raise ArgumentError(
                f"to_dynamic: row {number} has padding after its first token, which takes up "
                f"columns of the window of layer {index}. split() and join() remove it."
            )


def _put_states(batch: Batch, layers: list[Any]) -> None:
    # A row that is all padding has none.
    for name, like in max((row.state for row in batch.rows), key=len).items():
        place, kind, index = name.split(".")
        layer, device = layers[int(place)], batch.pool.devices[int(place)]
        states = [row.state.get(name, torch.zeros_like(like)).to(device) for row in batch.rows]
        getattr(layer, f"update_{kind}_state")(torch.stack(states), int(index))
        if hasattr(layer, "cumulative_length_linear"):
            layer.cumulative_length_linear.fill_(batch.columns)


def cross_to_stock(sources: list[Source]) -> DynamicCache:
    """The keys of cross-attention, for each row. Those of a shorter input are followed by zeros."""
    stock, read = DynamicCache(), {source: source.read() for source in set(sources)}
    for layer in read[sources[0]]:
        parts = zip(*(read[source][layer] for source in sources), strict=True)
        padded = (torch.nn.utils.rnn.pad_sequence(list(rows), batch_first=True) for rows in parts)
        keys, values = (each.transpose(1, 2) for each in padded)
        stock.update(keys, values, layer)
    return stock
