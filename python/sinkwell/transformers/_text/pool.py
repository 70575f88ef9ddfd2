"""Where a SinkwellCache keeps its pages and runs its chunks: here, unless the model is split."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import torch

from ..._core import Cache, Tree, peak_bytes
from ..._errors import CapacityError, StateError
from ..._interrupts import Change, at_once
from ..._layer import Layer
from ..._prefixes.index import PrefixIndex
from .._context import OpenChunk, within
from .._model.transfers import CPU
from .rows import Row

Spans: TypeAlias = Mapping[Any, list[tuple[int, int]]]


class Reader(Protocol):
    """What a pool needs of the batch that it feeds."""

    rows: list[Row]

    def chunk_length(self, is_token: torch.Tensor) -> int: ...


class Pool:
    """Its sequences and steps are sinkwell's own. Those of a subclass only behave like them."""

    def __init__(
        self,
        layers: list[Layer | None],
        devices: tuple[torch.device, ...],
        *,
        max_forward: int,
        rewind: int,
        max_bytes: int | None,
        page_folder: str | PathLike[str] | None = None,
    ) -> None:
        """`devices` has one for each layer."""
        self._device = str(self._own_device(layers, devices))
        limits: dict[str, Any] = {"max_forward": max_forward, "rewind": rewind}
        limits["max_bytes"] = max_bytes
        self._cache = Cache(layers, **limits, device=self._device, page_folder=page_folder)
        self.devices = devices
        self.layers = layers
        self.limits: dict[str, Any] = {name: n and int(n) for name, n in limits.items()}
        self.limits["page_folder"] = page_folder and str(Path(page_folder).absolute())

    def _own_device(
        self, layers: list[Layer | None], devices: tuple[torch.device, ...]
    ) -> torch.device:
        return next(compress(devices, layers), CPU)

    @property
    def bytes_in_use(self) -> int:
        return self._cache.bytes_in_use

    def new_sequence(self) -> Any:
        return self._cache.new_sequence()

    def step(self, tokens: Mapping[Any, int | Tree], spans: Spans | None = None) -> Any:
        return self._cache.step(tokens, spans=spans or None)

    def commit(self, steps: list[Any], changes: list[Change]) -> None:
        """Commits the steps, and makes the changes at once with that."""
        at_once([*(step.commit for step in steps), *changes])

    def abort(self, steps: list[Any]) -> None:
        """Aborts those that are still open."""
        for step in steps:
            with suppress(StateError):
                step.abort()

    def new_index(self, **options: Any) -> PrefixIndex:
        return PrefixIndex(self._cache, **options)

    def save(self, sequence: Any, path: str | PathLike[str], metadata: dict[str, str]) -> None:
        sequence.save(path, metadata=metadata)

    def to_bytes(self, sequence: Any) -> bytes:
        data: bytes = sequence.to_bytes()
        return data

    def load(self, path: str | PathLike[str] | bytes) -> tuple[Any, dict[str, str]]:
        return self._cache.load(path, return_metadata=True)

    def rewind(self, tokens: Mapping[Any, int], changes: list[Change]) -> None:
        """Takes each sequence back by its count and makes the changes, at once or not at all."""
        self.check_rewind(tokens)
        at_once([*(partial(each.rewind, count) for each, count in tokens.items()), *changes])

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
            self.layers,
            context=context,
            sequences=len(tokens),
            max_forward=1,
            rewind=self.limits["rewind"],
            device=self._device,
        )
        needed = min(one_by_one, self._cache.bytes_needed(tokens))
        room = self._cache.bytes_available
        without = " without recall" * any(layer and layer.recall for layer in self.layers)
        if room is None or needed <= room:
            memory = "this machine's memory" if self._device == "cpu" else self._device
            memory = "the disk of page_folder" if self.limits["page_folder"] else memory
            raise CapacityError(
                f"{memory} has no room for {context:,} tokens. Use a window{without}.", needed
            )
        raise CapacityError(
            f"the cache has no room for a text of {context:,} tokens: that takes up to {needed:,} "
            f"more bytes, but max_bytes leaves {room:,}. Raise it, or use a narrower window"
            f"{without}.",
            needed - room,
        )

    def feed(self, batch: Reader, is_token: torch.Tensor, read: Callable[[int], None]) -> None:
        """Has `read` go through all of one input, in chunks of the length that it is given."""
        read(batch.chunk_length(is_token))

    def run(
        self, chunk: OpenChunk, forward: Callable[[], Any], deliver: Callable[[Any], None]
    ) -> None:
        """Hands the decoder's output to `deliver`, by the end of `feed` at the latest."""
        deliver(within(chunk, forward))
