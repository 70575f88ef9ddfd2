"""One rank's share of the caches, and the orders that act on it.

Rank 0 gives the orders. Every rank carries them out in the same sequence, and knows pools,
sequences and steps by the numbers that rank 0 gave them.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from .._core import Step, Tree
from .._errors import StateError
from .._layer import Layer, Rope
from ..transformers._text.pool import Pool

# Pairs of a sequence's number and its count of tokens, or its tree's parents.
Tokens = list[tuple[int, int | list[int]]]


@dataclass
class Stage:
    layers: range
    device: torch.device
    max_forward: int | None
    max_bytes: int | None
    objects: dict[int, Any] = field(default_factory=dict)

    def carry_out(self, order: str, arguments: dict[str, Any]) -> Any:
        return getattr(self, f"_do_{order}")(**arguments)

    def drop(self, numbers: Iterable[int]) -> None:
        """Frees sequences and aborts steps. A rank that refused to make one has none to drop."""
        for number in numbers:
            # A traceback may still refer to a step, and must not keep its sequences busy.
            if isinstance(dropped := self.objects.get(number), Step):
                with suppress(StateError):
                    dropped.abort()
            self.objects.pop(number, None)

    def _do_new_pool(
        self,
        new: int,
        layers: list[Any],
        rewind: int,
        max_forward: int,
        max_bytes: int | None,
        page_folder: str | None,
    ) -> None:
        budgets = [size for size in (max_bytes, self.max_bytes) if size is not None]
        self.objects[new] = Pool(
            [_layer(fields) if i in self.layers else None for i, fields in enumerate(layers)],
            (self.device,) * len(layers),
            rewind=rewind,
            max_forward=min(max_forward, self.max_forward or max_forward),
            max_bytes=min(budgets, default=None),
            page_folder=page_folder,
        )

    def _do_bytes_in_use(self, pool: int) -> Any:
        return self.objects[pool].bytes_in_use

    def _do_longest_forward(self, pool: int, tokens: Tokens) -> Any:
        return self.objects[pool].longest_forward(self._entries(tokens))

    def _do_new_sequence(self, new: int, pool: int) -> None:
        self.objects[new] = self.objects[pool].new_sequence()

    def _do_fork(self, new: int, sequence: int) -> None:
        self.objects[new] = self.objects[sequence].fork()

    def _do_check_rewind(self, pool: int, tokens: Tokens) -> None:
        self.objects[pool].check_rewind(self._entries(tokens))

    def _do_rewind(self, pool: int, tokens: Tokens) -> None:
        self.objects[pool].rewind(self._entries(tokens), [])

    def _do_step(self, new: int, pool: int, tokens: Tokens) -> None:
        self.objects[new] = self.objects[pool].step(self._entries(tokens))

    def _do_accept(self, step: int, sequence: int, path: list[int]) -> None:
        self.objects[step].accept(self.objects[sequence], path)

    def _do_commit(self, steps: list[int]) -> None:
        for step in steps:
            self.objects[step].commit()

    def _entries(self, tokens: Tokens) -> dict[Any, int | Tree]:
        return {
            self.objects[number]: Tree(brought) if isinstance(brought, list) else brought
            for number, brought in tokens
        }


def _layer(fields: dict[str, Any] | None) -> Layer | None:
    if fields is None:
        return None
    rope: Any = fields["rope"] and Rope(**fields["rope"])
    return Layer(**fields | {"rope": rope})
