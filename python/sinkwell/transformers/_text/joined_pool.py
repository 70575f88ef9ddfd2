"""A pool for a batch whose rows have their pages in the pools of several caches.

The rows go through the model together. Only attention is called once for each run of rows that lie
in one pool.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from os import PathLike
from typing import Any, NoReturn

import numpy as np
import torch

from ... import _attention
from ..._core import Tree
from ..._errors import ArgumentError
from ..._interrupts import Change
from .._model.transfers import CPU
from .pool import Pool, Spans
from .spread_pool import SpreadPool


@dataclass(eq=False)
class JoinedSequence:
    pool: Pool
    own: Any

    @property
    def length(self) -> int:
        return int(self.own.length)

    @property
    def rewindable(self) -> int:
        return int(self.own.rewindable)

    def fork(self) -> "JoinedSequence":
        return JoinedSequence(self.pool, self.own.fork())


@dataclass(eq=False)
class JoinedStep:
    # For each run of rows, its pool and which of the step's tokens it has.
    runs: list[tuple[Pool, slice]] = field(default_factory=list)
    steps: list[Any] = field(default_factory=list)

    @property
    def positions(self) -> Any:
        return np.concatenate([step.positions for step in self.steps])

    def accept(self, sequence: JoinedSequence, path: list[int]) -> None:
        (step,) = self.steps  # Only a cache of one row takes drafts.
        step.accept(sequence.own, path)


class JoinedPool(Pool):
    def __init__(self, pools: list[Pool]) -> None:
        """They have equal layers on the same devices, and each keeps its own limits."""
        budgets = [pool.limits["max_bytes"] for pool in pools]
        super().__init__(  # Its own cache stays empty.
            pools[0].layers,
            pools[0].devices,
            max_forward=min(pool.limits["max_forward"] for pool in pools),
            rewind=min(pool.limits["rewind"] for pool in pools),
            max_bytes=None if None in budgets else sum(budgets),
        )
        self._pools = pools

    def _own_device(self, *_: object) -> torch.device:
        return CPU

    @property
    def bytes_in_use(self) -> int:
        return sum(pool.bytes_in_use for pool in self._pools)

    def new_sequence(self) -> JoinedSequence:
        return JoinedSequence(self._pools[0], self._pools[0].new_sequence())

    def step(self, tokens: Mapping[Any, int | Tree], spans: Spans | None = None) -> JoinedStep:
        step, start = JoinedStep(), 0
        try:
            for pool, run in groupby(tokens, lambda sequence: sequence.pool):
                own = {sequence.own: tokens[sequence] for sequence in run}
                end = start + sum(len(n) if isinstance(n, Tree) else n for n in own.values())
                own_spans = {s.own: each for s, each in (spans or {}).items() if s.own in own}
                step.runs.append((pool, slice(start, end)))
                step.steps.append(pool.step(own, own_spans))
                start = end
            return step
        except BaseException:
            self.abort([step])
            raise

    # The pools are of one kind, and these calls go to the steps or sequences alone.
    def commit(self, steps: list[Any], changes: list[Change]) -> None:
        self._pools[0].commit([own for step in steps for own in step.steps], changes)

    def abort(self, steps: list[Any]) -> None:
        self._pools[0].abort([own for step in steps for own in step.steps])

    def rewind(self, tokens: Mapping[Any, int], changes: list[Change]) -> None:
        self._pools[0].rewind({each.own: count for each, count in tokens.items()}, changes)

    def longest_forward(self, tokens: Mapping[Any, int]) -> int:
        by_pool: dict[Pool, dict[Any, int]] = {}
        for sequence, count in tokens.items():
            by_pool.setdefault(sequence.pool, {})[sequence.own] = count
        # The rows of a pool that brings fewer tokens are in fewer chunks, and set no limit.
        limits = ((pool.longest_forward(own), max(own.values())) for pool, own in by_pool.items())
        return min((n for n, most in limits if n < most), default=max(1, *tokens.values()))

    def new_index(self, **_: object) -> NoReturn:
        raise ArgumentError(
            "SinkwellPrefixes: the cache has rows from several pools. Give one from its split()."
        )

    def save(self, sequence: Any, path: str | PathLike[str], metadata: dict[str, str]) -> None:
        sequence.pool.save(sequence.own, path, metadata)

    def to_bytes(self, sequence: Any) -> bytes:
        data: bytes = sequence.pool.to_bytes(sequence.own)
        return data

    def load(self, path: str | PathLike[str] | bytes) -> tuple[Any, dict[str, str]]:
        own, metadata = self._pools[0].load(path)
        return JoinedSequence(self._pools[0], own), metadata


def home_of(pool: Pool, sequence: Any) -> tuple[Pool, Any]:
    """The pool that has the pages of a batch's sequence, and the sequence as that knows it."""
    return (sequence.pool, sequence.own) if isinstance(pool, JoinedPool) else (pool, sequence)


def joined(homes: Iterable[tuple[Pool, Any]]) -> tuple[Pool, list[Any]]:
    """One pool for sequences from any, and the sequences as it knows them."""
    sequences = [JoinedSequence(*home) for home in homes]
    pools = list(dict.fromkeys(sequence.pool for sequence in sequences))
    if len(pools) == 1:
        return pools[0], [sequence.own for sequence in sequences]
    return JoinedPool(pools), sequences


def on_device_of(layer: int, pool: Pool, handle: Any) -> Any:
    """The core's own sequence or step that has this layer."""
    return handle.parts[pool.part_of[layer]] if isinstance(pool, SpreadPool) else handle


def attention(*, step: Any, layer: int, **call: Any) -> torch.Tensor:
    """`sinkwell.attention`, which also takes a `JoinedStep`."""
    if type(step) is not JoinedStep:
        out: torch.Tensor = _attention.attention(step=step, layer=layer, **call)
        return out
    given = [name for name in ("query", "key", "value", "select") if call.get(name) is not None]
    outputs = [
        _attention.attention(
            step=on_device_of(layer, pool, own),
            layer=layer,
            **call | {name: call[name][tokens] for name in given},
        )
        for (pool, tokens), own in zip(step.runs, step.steps, strict=True)
    ]
    return torch.cat(outputs)
