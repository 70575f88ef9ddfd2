"""A padded batch of transformers as sinkwell's sequences, which hold no padding.

A sequence and its row's record always change `at_once`, so that no interrupt can part them.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from transformers.cache_utils import DynamicCache

from ..._core import Step, Tree
from ..._errors import ArgumentError, StateError
from ..._interrupts import Change
from .._model.function import Function
from .._model.transfers import CPU
from .drafts import Drafts
from .history import Marks
from .pool import Pool
from .rows import Row, State, can_go_back
from .sources import Source


@dataclass
class Group:
    """Rows that go through the model together."""

    rows: list[int]
    step: Step
    # The first row's tokens so far.
    length: int
    # Each row's, before the forward. What is here after it is committed with the step.
    states: list[State]


@dataclass
class Extras:
    """What a step notes beside its tokens. Each list is empty, or has an entry for each row."""

    # Positions that see each other.
    spans: list[list[tuple[int, int]]] = field(default_factory=list)
    # The shift of later positions, after each token.
    shifts: list[list[int]] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)


class Batch:
    """It has no rows until its first step. Unless it `packs`, only rows in step run together."""

    def __init__(
        self, pool: Pool, packs: bool, rows: Iterable[Row] = (), function: Function | None = None
    ) -> None:
        self.pool = pool
        self.packs = packs
        self.rows = list(rows)
        # The function that made the keys. It means nothing while there are none.
        self.function = function
        self.drafts: Drafts | None = None
        self.compiled_steps: list[Any] = []
        # The output of an encoder that the rows were last read with, while it lives.
        self.encoded: Callable[[], torch.Tensor | None] = lambda: None
        # The rows' sources, and their keys as the host's tensors, if those have been asked for.
        self.cross_copy: tuple[list[Source], DynamicCache] | None = None

    def note_encoded(self, states: torch.Tensor) -> None:
        self.encoded = weakref.ref(states)

    @property
    def columns(self) -> int:
        """Tokens and padding seen so far: what transformers calls the length."""
        return self.rows[0].columns if self.rows else 0

    def difference(self, now: Function) -> str | None:
        """How the function that made the keys differs from this one, if it does."""
        return self.function.difference(now) if self.function and self.columns else None

    def lengths(self, size: int) -> torch.Tensor:
        """Each row's tokens so far, for an input of `size` rows."""
        if self.columns == 0:
            return torch.zeros(size, dtype=torch.int64, device=CPU)
        if size != len(self.rows):
            raise ArgumentError(
                f"SinkwellCache: the input has {size} rows, but the cache holds {len(self.rows)}. "
                "Use a new cache, or batch_repeat_interleave to branch this one."
            )
        return torch.tensor([row.sequence.length for row in self.rows], device=CPU)

    def longest_forward(self, counts: list[int]) -> int:
        """The longest chunk at which each row can take its count of tokens, or a refusal."""
        self.settle()
        rows = self._rows_for(len(counts))
        return self.pool.longest_forward({r.sequence: n for r, n in zip(rows, counts, strict=True)})

    def chunk_length(self, is_token: torch.Tensor) -> int:
        """How many columns of this input go into one step."""
        columns = is_token.shape[1]
        # These cannot be cut, and their one step checks the room.
        if columns == 1 or self.drafts is not None:
            return columns
        counts = is_token.sum(1).tolist()
        longest = self.longest_forward(counts)
        return columns if longest >= max(counts) else longest

    @contextmanager
    def open_tree(self, tree: Tree) -> Iterator[Drafts]:
        """Holds a step open beyond the next forward, until its caller has chosen a path."""
        row = self.only_row("drafts")
        steps: list[Any] = []
        try:
            steps.append(self.pool.step({row.sequence: tree}))
            self.drafts = drafts = Drafts(steps[0], row.sequence)
            yield drafts
            # Without a forward there are no marks, and the commit is refused.
            marks = drafts._marks
            self._commit(
                steps, [row], row.history.extension(marks, 0, drafts._path) if marks else []
            )
            self._close_tree()
        except BaseException:
            self._close_tree()
            self.pool.abort(steps)
            raise

    def step(
        self,
        is_token: torch.Tensor,
        marks: Marks,
        run: Callable[[list[Group]], object],
        extras: Extras | None = None,
    ) -> None:
        """Has `run` attend in steps for the True cells of [rows, columns], and commits them all."""
        if self.drafts is not None and self.drafts._open:
            if self.drafts._marks:
                raise StateError("SinkwellCache: a tree of drafts takes one forward, not two.")
            run([Group([0], self.drafts._open[0], self.columns, [{}])])
            self.drafts._marks = marks
            return
        steps: list[Any] = []
        try:
            groups, commit = self.begin(steps, is_token, extras or Extras())
            run(groups)
            commit(marks)
        except BaseException:
            self.pool.abort(steps)
            raise

    def begin(
        self, steps: list[Any], is_token: torch.Tensor, extras: Extras
    ) -> tuple[list[Group], Callable[[Marks], None]]:
        """Opens the steps, into the list. Also returns what commits them."""
        self.settle()
        rows = self._rows_for(is_token.shape[0])
        cells, packs = is_token.tolist(), self.packs and not extras.sources
        together: dict[object, dict[int, int]] = {}
        for index, (row, count) in enumerate(zip(rows, map(sum, cells), strict=True)):
            if count:
                together.setdefault(packs or (row.sequence.length, count), {})[index] = count
        groups = [self._begin(steps, rows, counts, extras) for counts in together.values()]

        def commit(marks: Marks) -> None:
            changes: list[Change] = [
                partial(setattr, rows[index], "state", state)
                for group in groups
                for index, state in zip(group.rows, group.states, strict=True)
            ]
            for index, (row, kept) in enumerate(zip(rows, cells, strict=True)):
                changes += row.extension(marks, index, kept)
            for row, shifts in zip(rows, extras.shifts, strict=False):
                changes += row.shifting(shifts)
            for row, source in zip(rows, extras.sources, strict=False):
                changes.append(partial(setattr, row, "source", source))
            self._commit(steps, rows, changes)

        return groups, commit

    def settle(self) -> None:
        """Aborts what a compiled forward has left open. It has no way to do so when it fails."""
        if self.compiled_steps:
            self.pool.abort(self.compiled_steps)
            self.compiled_steps.clear()

    def select(self, indices: Iterable[int]) -> "Batch":
        """Forks of the given rows, which may repeat."""
        self.settle()
        forks = (self.rows[index].fork() for index in indices)
        return Batch(self.pool, self.packs, forks, self.function)

    def repeat(self, times: int) -> None:
        self.rows = self.select(row for row in range(len(self.rows)) for _ in range(times)).rows

    def only_row(self, call: str) -> Row:
        self.require_no_tree(call)
        if self.columns and len(self.rows) != 1:
            raise ArgumentError(
                f"{call}: the cache has {len(self.rows)} rows, but this takes one. "
                "Choose it with batch_select_indices."
            )
        return self._rows_for(1)[0]

    def clear(self) -> None:
        self.require_no_tree("reset")
        self.rows, self.cross_copy = [], None

    def replace(self, pool: Pool, rows: list[Row], function: Function | None) -> None:
        vars(self).update(pool=pool, rows=rows, function=function)

    def move_to(self, pool: Pool) -> None:
        """Copies the rows to a pool of the same layers, where they share no pages."""
        if pool is not self.pool:
            self.require_no_tree("SinkwellCache: to move to the model's device")
            copies = (pool.load(self.pool.to_bytes(row.sequence))[0] for row in self.rows)
            rows = [replace(r, sequence=s) for r, s in zip(self.rows, copies, strict=True)]
            self.replace(pool, rows, self.function)

    def truncate(self, columns: int) -> None:
        """Keeps the first `columns` columns of every row, or changes none."""
        self.settle()
        tokens = {r.sequence: r.sequence.length - r.tokens_before(columns) for r in self.rows}
        if any(tokens[row.sequence] and not can_go_back(row.state) for row in self.rows):
            raise ArgumentError(
                "SinkwellCache: the state of this model's recurrent layers cannot go back. "
                "Keep a copy of the cache at the place to return to, or call reset()."
            )
        self.pool.rewind(tokens, [each for row in self.rows for each in row.truncation(columns)])

    def require_no_tree(self, call: str) -> None:
        self.settle()
        if self.drafts is not None:
            raise StateError(f"{call}: a tree of drafts is open. Leave its `with` block first.")

    def _rows_for(self, size: int) -> list[Row]:
        # An empty row from a prefix index carries its marks.
        if self.columns or len(self.rows) == size:
            return self.rows
        return [Row(self.pool.new_sequence()) for _ in range(size)]

    def _begin(
        self, steps: list[Any], rows: list[Row], counts: dict[int, int], extras: Extras
    ) -> Group:
        members = [rows[index] for index in counts]
        tokens = {rows[index].sequence: count for index, count in counts.items()}
        spans = {
            rows[i].sequence: extras.spans[i] for i in counts if extras.spans and extras.spans[i]
        }
        # Straight into the list: a step that only a variable held would stay open in a traceback.
        steps.append(self.pool.step(tokens, spans))
        states = [row.state for row in members]
        return Group(list(counts), steps[-1], members[0].sequence.length, states)

    def _commit(self, steps: list[Any], rows: list[Row], changes: list[Change]) -> None:
        self.pool.commit(steps, [*changes, partial(setattr, self, "rows", rows)])
        for row in rows:
            row.compact()

    def _close_tree(self) -> None:
        if self.drafts is not None:
            self.drafts._open = None
            self.drafts = None
