"""A pool for a model whose layers lie on several devices of one process: a part on each.

A change is made in all parts or in none. What a part might refuse is asked of them all first.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, NoReturn

import torch

from ..._core import Sequence, Step, Tree
from ..._errors import ArgumentError, DeviceError
from ..._interrupts import Change, at_once
from ..._layer import Layer
from .._context import OpenChunk
from .._model.transfers import CPU
from .pool import Pool, Spans


@dataclass(eq=False)
class SpreadSequence:
    parts: list[Sequence]

    @property
    def length(self) -> int:
        return self.parts[0].length

    @property
    def rewindable(self) -> int:
        return min(part.rewindable for part in self.parts)

    def fork(self) -> "SpreadSequence":
        return SpreadSequence([part.fork() for part in self.parts])


@dataclass(eq=False)
class SpreadStep:
    parts: list[Step]

    @property
    def positions(self) -> Any:
        return self.parts[0].positions

    def accept(self, sequence: SpreadSequence, path: list[int]) -> None:
        pairs = zip(self.parts, sequence.parts, strict=True)
        at_once(partial(step.accept, own, path) for step, own in pairs)


class SpreadPool(Pool):
    def __init__(
        self, layers: list[Layer | None], devices: tuple[torch.device, ...], **limits: Any
    ) -> None:
        super().__init__(layers, devices, **limits)  # for its checks. Its own cache stays empty
        _check_sharing(layers, devices)
        # The last layer's part comes first. If its step can be committed, so can the others.
        order = list(dict.fromkeys(reversed(list(compress(devices, layers)))))
        self.part_of = {i: order.index(devices[i]) for i, layer in enumerate(layers) if layer}
        self.parts = [
            Pool(
                [each if self.part_of.get(i) == part else None for i, each in enumerate(layers)],
                devices,
                **limits,
            )
            for part in range(len(order))
        ]

    def _own_device(self, *_: object) -> torch.device:
        return CPU

    @property
    def bytes_in_use(self) -> int:
        return sum(part.bytes_in_use for part in self.parts)

    def new_sequence(self) -> SpreadSequence:
        return SpreadSequence([part.new_sequence() for part in self.parts])

    def step(self, tokens: Mapping[Any, int | Tree], spans: Spans | None = None) -> SpreadStep:
        step = SpreadStep([])
        try:
            pairs = zip(self._by_part(tokens), self._by_part(spans or {}), strict=True)
            for (part, own), (_, own_spans) in pairs:
                step.parts.append(part.step(own, own_spans))
            return step
        except BaseException:
            self.abort([step])
            raise

    def commit(self, steps: list[Any], changes: list[Change]) -> None:
        super().commit([part for step in steps for part in step.parts], changes)

    def abort(self, steps: list[Any]) -> None:
        super().abort([part for step in steps for part in step.parts])

    def rewind(self, tokens: Mapping[Any, int], changes: list[Change]) -> None:
        super().rewind({part: n for each, n in tokens.items() for part in each.parts}, changes)

    def longest_forward(self, tokens: Mapping[Any, int]) -> int:
        return min(part.longest_forward(own) for part, own in self._by_part(tokens))

    def run(
        self, chunk: OpenChunk, forward: Callable[[], Any], deliver: Callable[[Any], None]
    ) -> None:
        step: Any = chunk.step
        steps = {layer: step.parts[part] for layer, part in self.part_of.items()}
        super().run(replace(chunk, steps=steps), forward, deliver)

    def new_index(self, **_: object) -> NoReturn:
        _refuse("SinkwellPrefixes", "have a prefix index")

    def save(self, *_: object) -> NoReturn:
        _refuse("save", "save its cache")

    def to_bytes(self, *_: object) -> NoReturn:
        _refuse("pickle", "save its cache")

    def load(self, *_: object) -> NoReturn:
        _refuse("load", "take a saved or pickled cache")

    def _by_part(self, tokens: Mapping[Any, Any]) -> Iterator[tuple[Pool, dict[Any, Any]]]:
        for index, part in enumerate(self.parts):
            yield part, {sequence.parts[index]: brought for sequence, brought in tokens.items()}


def _check_sharing(layers: list[Layer | None], devices: tuple[torch.device, ...]) -> None:
    for index, layer in enumerate(layers):
        if layer and layer.shares is not None and devices[layer.shares] != devices[index]:
            raise DeviceError(
                f"SinkwellCache: layer {index} is on {devices[index]}, but reads the keys of layer "
                f"{layer.shares} on {devices[layer.shares]}. Give a device_map that keeps them "
                "together."
            )


def _refuse(call: str, what: str) -> NoReturn:
    raise ArgumentError(
        f"{call}: a model whose layers lie on several devices cannot {what}. Load it on one device."
    )
