"""Where a SinkwellCache keeps its pages and runs its chunks: here, unless the model is split."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from typing import TYPE_CHECKING, Any

import torch

from .._core import Cache, PrefixIndex, Tree, peak_bytes
from .._errors import CapacityError
from .._layer import Layer
from ._attention import OpenChunk, opened

if TYPE_CHECKING:
    from ._batch import Batch


class Pool:
    """Its sequences and steps are sinkwell's own. Those of a subclass only behave like them."""

    def __init__(
        self, layers: list[Layer | None], *, max_forward: int, rewind: int, max_bytes: int | None
    ) -> None:
        self._cache = Cache(layers, max_forward=max_forward, rewind=rewind, max_bytes=max_bytes)
        self._layers = layers
        self._rewind = rewind

    @property
    def bytes_in_use(self) -> int:
        return self._cache.bytes_in_use

    def new_sequence(self) -> Any:
        return self._cache.new_sequence()

    def step(self, tokens: Mapping[Any, int | Tree]) -> Any:
        return self._cache.step(tokens)

    def new_index(self, **options: Any) -> PrefixIndex:
        return PrefixIndex(self._cache, **options)

    def save(self, sequence: Any, path: str | PathLike[str], metadata: dict[str, str]) -> None:
        sequence.save(path, metadata=metadata)

    def load(self, path: str | PathLike[str]) -> tuple[Any, dict[str, str]]:
        return self._cache.load(path, return_metadata=True)

    def rewind(self, tokens: Mapping[Any, int]) -> None:
        """Takes each sequence back by its count, or changes none."""
        self.check_rewind(tokens)
        for sequence, count in tokens.items():
            sequence.rewind(count)

    def check_rewind(self, tokens: Mapping[Any, int]) -> None:
        for sequence, count in tokens.items():
            if count > sequence.rewindable:
                sequence.rewind(count)  # for its refusal

    def longest_forward(self, tokens: Mapping[Any, int]) -> int:
        """The longest chunk at which all these tokens fit. Refuses them if there is none."""
        if longest := self._cache.longest_forward(tokens):
            return longest
        context = max(sequence.length + count for sequence, count in tokens.items())
        one_by_one = peak_bytes(
            self._layers, context=context, sequences=len(tokens), max_forward=1, rewind=self._rewind
        )
        needed = min(one_by_one, self._cache.bytes_needed(tokens))
        room = self._cache.bytes_available
        if room is None or needed <= room:
            raise CapacityError(
                f"this machine's memory has no room for {context:,} tokens. Use a window.", needed
            )
        raise CapacityError(
            f"the cache has no room for a text of {context:,} tokens: that takes up to {needed:,} "
            f"more bytes, but max_bytes leaves {room:,}. Raise it, or use a narrower window.",
            needed - room,
        )

    @contextmanager
    def feeding(self, batch: "Batch", is_token: torch.Tensor) -> Iterator[int]:
        """Surrounds all the chunks of one input, and gives their length."""
        yield batch.chunk_length(is_token)

    def run(
        self, chunk: OpenChunk, forward: Callable[[], Any], deliver: Callable[[Any], None]
    ) -> None:
        """Hands the decoder's output to `deliver`, by the end of `feeding` at the latest."""
        with opened(chunk):
            deliver(forward())


def use_pools(decoder: Any, make: Callable[..., Pool]) -> None:
    """Has this decoder's caches get their pools from `make`."""
    decoder._sinkwell_pools = make


def is_split(decoder: Any) -> bool:
    return hasattr(decoder, "_sinkwell_pools")


def new_pool(decoder: Any, layers: list[Layer | None], **limits: Any) -> Pool:
    make: Callable[..., Pool] = getattr(decoder, "_sinkwell_pools", Pool)
    return make(layers, **limits)
