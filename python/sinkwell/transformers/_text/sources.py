"""The keys and values that cross-attention reads: those of one output of an encoder.

All rows that decode the same input share one `Source`. Cross-attention has no order, so a layer
holds all keys but the last, and each call brings that one in a step that is never committed. The
queries of all rows and tokens are then heads of that one position, and each key is read once.
"""

from dataclasses import dataclass
from typing import Any

import torch

from ..._attention import attention
from ..._core import Cache, Sequence
from ..._layer import Layer, Storage


@dataclass(frozen=True)
class _Stored:
    cache: Cache
    all_but_last: Sequence
    # [1, heads, dim]
    last_key: torch.Tensor
    last_value: torch.Tensor


class Source:
    def __init__(self, sample: torch.Tensor, storage: Storage) -> None:
        # Some of the encoder's output, by which another is told from it.
        self.sample = sample
        self._storage = storage
        self._layers: dict[int, _Stored] = {}
        # Whether every layer has been stored.
        self.is_whole = False

    @property
    def bytes_in_use(self) -> int:
        return sum(stored.cache.bytes_in_use for stored in self._layers.values())

    def last(self, layer: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self._layers[layer].last_key, self._layers[layer].last_value

    def read(self) -> dict[int, list[torch.Tensor]]:
        """Each layer's keys and values, as [tokens, heads, dim] on its device."""
        found = {}
        for layer, stored in self._layers.items():
            pairs = zip(stored.all_but_last.read(0)[1:], self.last(layer), strict=True)
            found[layer] = [torch.cat([torch.from_numpy(a).to(last), last]) for a, last in pairs]
        return found

    def store(self, layer: int, key: torch.Tensor, value: torch.Tensor) -> None:
        """Both are [tokens, heads, dim]."""
        tokens, heads, dim = key.shape
        shape = Layer(heads, dim, value_dim=value.shape[2], storage=self._storage)
        cache = Cache([shape], device=str(key.device))
        sequence = cache.new_sequence()
        with cache.step({sequence: tokens - 1}) as step:
            step.store(0, key=key[:-1], value=value[:-1])
        self._layers[layer] = _Stored(cache, sequence, key[-1:].clone(), value[-1:].clone())

    def attend(self, layer: int, query: torch.Tensor, **options: Any) -> torch.Tensor:
        """From [rows, heads, tokens, dim] to [rows, tokens, heads, dim]."""
        stored = self._layers[layer]
        rows, heads, tokens, dim = query.shape
        # A fork, because copies of a cache may decode on several threads.
        step = stored.cache.step({stored.all_but_last.fork(): 1})
        try:
            out: torch.Tensor = attention(
                step=step,
                layer=0,
                query=query.transpose(0, 1).reshape(1, -1, dim),
                key=stored.last_key,
                value=stored.last_value,
                **options,
            )
        finally:
            step.abort()
        return out.view(heads, rows, tokens, -1).permute(1, 2, 0, 3)
