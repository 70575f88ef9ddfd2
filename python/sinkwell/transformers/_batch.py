"""A padded batch of transformers as sinkwell's sequences, which hold no padding."""

import operator
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import compress
from typing import SupportsIndex, cast

import torch

from .._core import Sequence, Step, Tree
from .._errors import ArgumentError, StateError, shown
from .._limits import listed
from ._history import History
from ._pool import Pool
from ._views import State


@dataclass
class Row:
    sequence: Sequence
    # The columns that were padding, in order.
    padding: list[int] = field(default_factory=list)
    history: History = field(default_factory=History)
    # Forks share it, so it is replaced and never written to.
    state: State = field(default_factory=dict)

    def tokens_from(self, column: int) -> int:
        return self.sequence.length - (column - bisect_left(self.padding, column))

    def shared_columns(self, marks: torch.Tensor, is_token: torch.Tensor) -> int | None:
        """How many first columns a text has too, padding and all. None if that is forgotten."""
        tokens = self.history.shared_with(marks[is_token])
        if tokens is None:
            return None
        padded_otherwise = set(self.padding) ^ set((~is_token).nonzero()[:, 0].tolist())
        other_token = is_token.nonzero()[tokens : tokens + 1, 0].tolist()
        return min(len(marks), *padded_otherwise, *other_token, self.columns)

    @property
    def columns(self) -> int:
        return self.sequence.length + len(self.padding)

    def fork(self) -> "Row":
        return Row(self.sequence.fork(), self.padding.copy(), self.history.copy(), self.state)

    def record(self, marks: Iterable[int]) -> None:
        """Notes the tokens that the sequence has just committed."""
        self.history.extend(marks, self.sequence.rewindable)


@dataclass
class Group:
    """Rows that go through the model together."""

    rows: list[int]
    step: Step
    # The first row's tokens so far.
    length: int
    # Each row's, before the forward. What is here after it is committed with the step.
    states: list[State]


class Drafts:
    """A tree of drafts, from `SinkwellCache.drafts`."""

    def __init__(self, step: Step, sequence: Sequence) -> None:
        # Dropped when the block ends, or a variable that outlives it would hold the pages.
        self._open: tuple[Step, Sequence] | None = (step, sequence)
        self._positions = torch.tensor(step.positions)[None]
        self._marks: list[int] = []
        self._path: list[int] = []

    @property
    def positions(self) -> torch.Tensor:
        """[1, nodes]: the cached length plus each node's depth."""
        return self._positions.clone()

    def accept(self, path: Iterable[SupportsIndex]) -> None:
        """Keep these nodes: a root, one of its children, and so on. None of them, if empty."""
        try:
            given = listed("accept: the path", path, self._positions.shape[1])
            nodes = [operator.index(node) for node in given]
        except TypeError:
            raise ArgumentError(
                f"accept: the path is {shown(path)}, but must list nodes."
            ) from None
        if self._open is None:
            raise StateError("accept: the `with` block of these drafts has ended.")
        step, sequence = self._open
        step.accept(sequence, nodes)
        self._path = nodes


class Batch:
    """It has no rows until its first step. Unless it `packs`, only rows in step run together."""

    def __init__(self, pool: Pool, packs: bool, rows: Iterable[Row] = ()) -> None:
        self.pool = pool
        self.packs = packs
        self.rows = list(rows)
        self.drafts: Drafts | None = None

    @property
    def columns(self) -> int:
        """Tokens and padding seen so far: what transformers calls the length."""
        return self.rows[0].columns if self.rows else 0

    def lengths(self, size: int) -> torch.Tensor:
        """Each row's tokens so far, for an input of `size` rows."""
        if self.columns == 0:
            return torch.zeros(size, dtype=torch.int64)
        if size != len(self.rows):
            raise ArgumentError(
                f"SinkwellCache: the input has {size} rows, but the cache holds {len(self.rows)}. "
                "Use a new cache, or batch_repeat_interleave to branch this one."
            )
        return torch.tensor([row.sequence.length for row in self.rows])

    def longest_forward(self, counts: list[int]) -> int:
        """The longest chunk at which each row can take its count of tokens, or a refusal."""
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

    def holds(self, marks: torch.Tensor, is_token: torch.Tensor) -> bool:
        """Whether the True cells of [rows, columns] are the very tokens seen so far."""
        return torch.equal(is_token.sum(1), self.lengths(len(marks))) and all(
            row.history.shared_with(text[kept]) == row.sequence.length
            for row, text, kept in zip(self.rows, marks, is_token, strict=True)
        )

    @contextmanager
    def open_tree(self, tree: Tree) -> Iterator[Drafts]:
        """Holds a step open beyond the next forward, until its caller has chosen a path."""
        row = self.only_row("drafts")
        with self.pool.step({row.sequence: tree}) as step:
            self.drafts = drafts = Drafts(step, row.sequence)
            try:
                yield drafts
            finally:
                self.drafts = drafts._open = None
        self.rows = [row]
        row.record(drafts._marks[node] for node in drafts._path)

    @contextmanager
    def step(self, is_token: torch.Tensor, marks: torch.Tensor) -> Iterator[list[Group]]:
        """Steps for the True cells of [rows, columns], which are committed together."""
        if self.drafts is not None and self.drafts._open:
            if self.drafts._marks:
                raise StateError("SinkwellCache: a tree of drafts takes one forward, not two.")
            yield [Group([0], self.drafts._open[0], self.columns, [{}])]
            self.drafts._marks = marks[0].tolist()
            return
        start = self.columns
        rows = self._rows_for(is_token.shape[0])
        cells = is_token.tolist()
        together: dict[object, dict[int, int]] = {}
        for index, (row, count) in enumerate(zip(rows, map(sum, cells), strict=True)):
            if count:
                together.setdefault(self.packs or (row.sequence.length, count), {})[index] = count
        with ExitStack() as steps:
            groups = [_begin(self.pool, steps, rows, counts) for counts in together.values()]
            yield groups
        self.rows = rows
        for group in groups:
            for index, state in zip(group.rows, group.states, strict=True):
                rows[index].state = state
        for row, text, kept in zip(rows, marks.tolist(), cells, strict=True):
            row.record(compress(text, kept))
            row.padding.extend(column for column, is_kept in enumerate(kept, start) if not is_kept)

    def select(self, indices: Iterable[int]) -> "Batch":
        """Forks of the given rows, which may repeat."""
        return Batch(self.pool, self.packs, (self.rows[index].fork() for index in indices))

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
        self.rows = []

    def truncate(self, columns: int) -> None:
        """Keeps the first `columns` columns of every row, or changes none."""
        if any(row.state and row.tokens_from(columns) for row in self.rows):
            raise ArgumentError(
                "SinkwellCache: the state of this model's recurrent layers cannot go back. "
                "Keep a copy of the cache at the place to return to, or call reset()."
            )
        self.pool.rewind({row.sequence: row.tokens_from(columns) for row in self.rows})
        for row in self.rows:
            del row.padding[bisect_left(row.padding, columns) :]
            row.history.truncate(row.sequence.length)

    def align(self, marks: torch.Tensor, is_token: torch.Tensor) -> int:
        """Keeps the first columns that [rows, columns] has too, or changes nothing."""
        shared = list(map(Row.shared_columns, self.rows, marks, is_token))
        advice = "Call reset() to read the text afresh, or make the cache with a larger rewind."
        if None in shared:
            raise ArgumentError(f"align: the text departs from the cached one long ago. {advice}")
        columns = min(cast(list[int], shared), default=0)
        if columns == 0:
            self.clear()
            return 0
        try:
            self.truncate(columns)
        except ArgumentError:
            if any(row.state for row in self.rows):
                raise
            raise ArgumentError(
                f"align: the text continues only the first {columns:,} of the {self.columns:,} "
                f"cached tokens, and the keys that it needs there have left the window. {advice}"
            ) from None
        return columns

    def _rows_for(self, size: int) -> list[Row]:
        # An empty row from a prefix index carries its marks.
        if self.columns or len(self.rows) == size:
            return self.rows
        return [Row(self.pool.new_sequence()) for _ in range(size)]

    def require_no_tree(self, call: str) -> None:
        if self.drafts is not None:
            raise StateError(f"{call}: a tree of drafts is open. Leave its `with` block first.")


def _begin(pool: Pool, steps: ExitStack, rows: list[Row], counts: dict[int, int]) -> Group:
    members = [rows[index] for index in counts]
    step = pool.step({rows[index].sequence: count for index, count in counts.items()})
    states = [row.state for row in members]
    return Group(list(counts), steps.enter_context(step), members[0].sequence.length, states)
