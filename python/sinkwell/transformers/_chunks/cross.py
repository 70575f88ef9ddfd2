"""Cross-attention inside a chunk, and the encoder's output that it is over."""

from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import torch
from transformers.cache_utils import EncoderDecoderCache

from ..._errors import ArgumentError, StateError
from .._context import ChunkCache, current_chunk
from .._model.transfers import CPU, moved, on_host
from .._text.batch import Batch
from .._text.sources import Source
from .attention import handed_back
from .views import LayerView

ENCODED = ("encoder_hidden_states", "encoder_attention_mask")
# How many numbers of an encoder's output are compared with those that a row has read.
SAMPLES = 512


@dataclass
class Encoded:
    """An encoder's output for each row of an input."""

    states: torch.Tensor
    mask: torch.Tensor | None
    sources: list[Source]


def checked_encoded(given: dict[str, Any], rows: int, batch: Batch) -> Encoded | None:
    states, mask = map(given.get, ENCODED)
    held = [row.source for row in batch.rows if row.source] if batch.columns else []
    if states is None:
        if held:
            raise ArgumentError("SinkwellCache: give the encoder's output again, as before.")
        return None
    if (
        states.ndim != 3
        or len(states) != rows
        or (mask is not None and mask.shape != states.shape[:2])
    ):
        raise ArgumentError(
            f"SinkwellCache: the encoder's output must be [{rows}, tokens, size], and its mask "
            "one for padding."
        )
    if not batch.columns:
        storage = next(filter(None, batch.pool.layers)).storage
        held = [Source(sample.clone(), storage) for sample in _samples(states)]
    elif len(held) != rows:
        raise ArgumentError(
            "SinkwellCache: the cached text was read without encoder_hidden_states. Leave them out."
        )
    elif states is not batch.encoded() and not _are_alike(_samples(states), held):
        raise StateError(
            "SinkwellCache: the cached text was read with another input of the encoder. "
            "Call reset() first."
        )
    return Encoded(states, mask, held)


def _samples(states: torch.Tensor) -> torch.Tensor:
    flat = states.detach().flatten(1)
    return flat[:, :: flat.shape[1] // SAMPLES | 1]


def _are_alike(samples: torch.Tensor, held: list[Source]) -> bool:
    """An encoder that has run again, in a batch of another size, rounds differently."""
    if any(source.sample.shape != samples.shape[1:] for source in held):
        return False
    before = torch.stack([source.sample for source in held]).float()
    closeness = torch.finfo(samples.dtype).eps ** 0.5
    return bool(((samples - before).norm(dim=1) <= closeness * before.norm(dim=1)).all())


class Crossing:
    """The cross-attention of some rows in one chunk."""

    def __init__(self, encoded: Encoded, rows: list[int]) -> None:
        self._encoded, self._rows = encoded, rows
        self._sources = [encoded.sources[row] for row in rows]
        self.is_stored = all(source.is_whole for source in self._sources)

    def arguments(self, cache_argument: str, own: ChunkCache) -> dict[str, Any]:
        """Once the keys are stored, only the shape of the encoder's output counts."""
        views: list[Any] = [_CrossView(index, self) for index in range(len(own.layers))]
        states = self._encoded.states
        if self.is_stored:
            states = states[:1].expand(len(self._rows), -1, -1)
        else:
            states = states[moved(torch.tensor(self._rows, device=CPU), states.device)]
        cache = _BothCaches(own, ChunkCache(layers=views))
        return {cache_argument: cache, "encoder_hidden_states": states}

    def finish(self) -> None:
        """The model has been through all its layers."""
        for source in self._sources:
            source.is_whole = True

    def store(self, layer: int, key: torch.Tensor, value: torch.Tensor) -> None:
        mask = self._encoded.mask
        for place, (row, source) in enumerate(zip(self._rows, self._sources, strict=True)):
            kept = slice(None) if mask is None else moved(on_host(mask)[row] != 0, key.device)
            source.store(layer, *(each[place].transpose(0, 1)[kept] for each in (key, value)))

    def example(self, layer: int) -> tuple[torch.Tensor, torch.Tensor]:
        """A key and a value, as [rows, heads, 1, dim]."""
        key, value = self._sources[0].last(layer)
        shape = len(self._rows), -1, -1, -1
        return key[:, :, None].expand(shape), value[:, :, None].expand(shape)

    def attend(self, layer: int, query: torch.Tensor, **options: Any) -> torch.Tensor:
        runs = [(source, len(list(rows))) for source, rows in groupby(self._sources)]
        parts = query.split([count for _, count in runs])
        pairs = zip(runs, parts, strict=True)
        return torch.cat([source.attend(layer, part, **options) for (source, _), part in pairs])


class _BothCaches(EncoderDecoderCache, ChunkCache):
    pass


class _CrossView(LayerView):
    def __init__(self, index: int, crossing: Crossing) -> None:
        self._index, self._crossing = index, crossing
        self._columns = lambda: int(crossing.is_stored)

    def update(self, key_states: Any, value_states: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        self._crossing.store(self._index, key_states, value_states)
        return self.keys, self.values

    def _handed(self) -> tuple[Any, Any]:
        """One token stands for those that are stored."""
        key, value = self._crossing.example(self._index)
        current_chunk().crossing = partial(self._crossing.attend, self._index)
        return handed_back(key, value)

    keys = property(lambda self: self._handed()[0])
    values = property(lambda self: self._handed()[1])
