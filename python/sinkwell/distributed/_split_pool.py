"""A pool, sequences and steps that are spread over the ranks, as rank 0's caches see them.

A change is made on all ranks or on none. Whatever a rank might refuse (room, a rewind, a forward)
goes round the circle first and changes nothing that lasts. What follows it cannot be refused.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NoReturn

import torch

from .._core import Tree
from .._errors import ArgumentError, CapacityError, DeviceError
from .._interrupts import Change, at_once, locked
from .._layer import Layer
from ..transformers._context import OpenChunk
from ..transformers._model.transfers import moved
from ..transformers._text.pool import Pool, Reader, Spans
from ._leader import Handle, Leader
from ._stage import Tokens

# Its step, its forward and its commit.
ORDERS_PER_CHUNK = 3


class SplitSequence(Handle):
    @property
    def length(self) -> int:
        return int(self.local.length)

    @property
    def rewindable(self) -> int:
        """What rank 0's layers allow. Another rank's may allow less."""
        return int(self.local.rewindable)

    def fork(self) -> "SplitSequence":
        twin = SplitSequence(self.leader)
        self.leader.ask("fork", new=twin.number, sequence=self.number)
        return twin

    def free(self) -> None:
        self.drop()


class SplitStep(Handle):
    @property
    def positions(self) -> Any:
        return self.local.positions

    def accept(self, sequence: SplitSequence, path: list[int]) -> None:
        self.leader.tell("accept", step=self.number, sequence=sequence.number, path=path)


class SplitPool(Pool):
    def __init__(
        self,
        leader: Leader,
        layers: list[Layer | None],
        devices: tuple[torch.device, ...],
        **limits: Any,
    ) -> None:
        if devices[0] != leader.stage.device:
            raise DeviceError(
                f"SinkwellCache: the model has moved to {devices[0]}, but its Shard is on "
                f"{leader.stage.device}. Give the device to Shard."
            )
        super().__init__(layers, devices, **limits)  # for its checks. Its own cache stays empty
        self._leader = leader
        self.lock = leader.lock
        self._handle = Handle(leader)
        self._overlaps = False
        leader.ask(
            "new_pool",
            new=self._handle.number,
            layers=[layer and asdict(layer) for layer in layers],
            **self.limits,
        )

    @property
    def bytes_in_use(self) -> int:
        return sum(self._leader.ask("bytes_in_use", pool=self._handle.number))

    def new_sequence(self) -> SplitSequence:
        sequence = SplitSequence(self._leader)
        self._leader.tell("new_sequence", new=sequence.number, pool=self._handle.number)
        return sequence

    def step(self, tokens: Mapping[Any, int | Tree], spans: Spans | None = None) -> SplitStep:
        assert not spans, "no type with towers can be split"
        # A forward brings any refusal of its step back with it, but a tree is opened before that.
        is_tree = any(isinstance(brought, Tree) for brought in tokens.values())
        give = self._leader.ask if is_tree else self._leader.tell
        step = SplitStep(self._leader)
        try:
            give("step", new=step.number, pool=self._handle.number, tokens=_numbered(tokens))
            return step
        except BaseException:
            step.drop()
            raise

    def commit(self, steps: list[Any], changes: list[Change]) -> None:
        changes = [*(step.local.commit for step in steps), *changes]
        self._leader.tell_at_once("commit", changes, steps=[step.number for step in steps])

    def abort(self, steps: list[Any]) -> None:
        for step in steps:
            step.drop()

    def new_index(self, **_: object) -> NoReturn:
        raise ArgumentError("SinkwellPrefixes: a split model cannot have a prefix index.")

    def save(self, *_: object) -> NoReturn:
        raise ArgumentError("save: the cache of a split model cannot be saved.")

    def to_bytes(self, *_: object) -> NoReturn:
        raise ArgumentError("pickle: the cache of a split model cannot be saved.")

    def load(self, *_: object) -> NoReturn:
        raise ArgumentError("load: a split model cannot load a saved cache.")

    @locked
    def rewind(self, tokens: Mapping[Any, int], changes: list[Change]) -> None:
        if any(tokens.values()):
            self.check_rewind(tokens)
            own = [partial(each.local.rewind, count) for each, count in tokens.items()]
            order = {"pool": self._handle.number, "tokens": _numbered(tokens)}
            self._leader.tell_at_once("rewind", [*own, *changes], **order)
        else:
            at_once(changes)

    def check_rewind(self, tokens: Mapping[Any, int]) -> None:
        self._leader.ask("check_rewind", pool=self._handle.number, tokens=_numbered(tokens))

    def longest_forward(self, tokens: Mapping[Any, int]) -> int:
        pool = self._handle.number
        return int(min(self._leader.ask("longest_forward", pool=pool, tokens=_numbered(tokens))))

    @locked
    def feed(self, batch: Reader, is_token: torch.Tensor, read: Callable[[int], None]) -> None:
        """Chunks overlap if every rank has room to keep its rows as they were, meanwhile.

        When a late rank fails, an early one has committed more chunks than it could rewind. So all
        go back to forks made before the input, which cost nothing while the cache is empty.
        """
        chunk = batch.chunk_length(is_token)
        if chunk < is_token.shape[1]:
            saved = [row.fork() for row in batch.rows]
            beside_forks = 0
            with suppress(CapacityError):
                beside_forks = batch.chunk_length(is_token)
            # Chunks that are much shorter would lose more than their overlap gains.
            if 2 * beside_forks >= chunk:
                self._overlap(batch, saved, partial(read, beside_forks))
                return
            saved.clear()
        read(chunk)

    def _overlap(self, batch: Reader, saved: list[Any], read: Callable[[], None]) -> None:
        try:
            self._overlaps = True
            read()
            self._leader.settle()
            self._overlaps = False
        except BaseException:
            self._overlaps = False
            self._leader.abandon()
            batch.rows, saved = saved, batch.rows
            raise
        finally:
            for row in saved:
                row.sequence.free()

    def run(
        self, chunk: OpenChunk, forward: Callable[[], Any], deliver: Callable[[Any], None]
    ) -> None:
        step: Any = chunk.step

        def take_back(output: Any, hidden: torch.Tensor) -> None:
            hidden = moved(hidden, self._leader.stage.device)
            deliver(type(output)(**{**output, "last_hidden_state": hidden}))

        def pass_on(output: Any) -> None:
            if output.hidden_states is not None:
                raise ArgumentError("output_hidden_states is not handled on a split model.")
            self._leader.pass_on(
                output.last_hidden_state,
                partial(take_back, output),
                step=step.number,
                positions=step.positions.tolist(),
                rotates=chunk.rotates,
                last_position=chunk.last_position,
            )

        try:
            here = partial(super().run, replace(chunk, step=step.local), forward, pass_on)
            self._leader.circle.work(here)
            # A chunk for each rank keeps them all busy, and more would only fill their queues.
            chunks = self._leader.circle.size if self._overlaps else 0
            self._leader.settle(ORDERS_PER_CHUNK * chunks)
        except BaseException:
            self._leader.abandon()
            step.local.abort()  # or rank 0 alone could still commit a tree
            raise


def _numbered(tokens: Mapping[Any, int | Tree]) -> Tokens:
    return [
        (sequence.number, list(brought.parents) if isinstance(brought, Tree) else brought)
        for sequence, brought in tokens.items()
    ]
