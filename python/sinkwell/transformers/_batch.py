"""A padded batch of transformers as sinkwell's sequences, which hold no padding."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from .._core import Cache, Sequence, Step
from .._errors import ArgumentError


@dataclass
class Row:
    sequence: Sequence
    # The columns that were padding, in order.
    padding: list[int] = field(default_factory=list)

    def tokens_from(self, column: int) -> int:
        return self.sequence.length - (column - bisect_left(self.padding, column))


class Batch:
    """It has no rows until its first step."""

    def __init__(self, pool: Cache, rows: Iterable[Row] = ()) -> None:
        self.pool = pool
        self.rows = list(rows)

    @property
    def columns(self) -> int:
        """Tokens and padding seen so far: what transformers calls the length."""
        return self.rows[0].sequence.length + len(self.rows[0].padding) if self.rows else 0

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

    @contextmanager
    def step(self, is_token: torch.Tensor) -> Iterator[Step | None]:
        """A step for the True cells of [rows, columns], or None if there are none."""
        start = self.columns
        rows = self.rows if start else [Row(self.pool.new_sequence()) for _ in is_token]
        counts = is_token.sum(1).tolist()
        if any(counts):
            with self.pool.step({r.sequence: n for r, n in zip(rows, counts, strict=True)}) as step:
                yield step
        else:
            yield None
        self.rows = rows
        for row, column in (~is_token).nonzero().tolist():
            rows[row].padding.append(start + column)

    def select(self, indices: Iterable[int]) -> "Batch":
        """Forks of the given rows, which may repeat."""
        chosen = [self.rows[index] for index in indices]
        return Batch(self.pool, (Row(row.sequence.fork(), row.padding.copy()) for row in chosen))

    def truncate(self, columns: int) -> None:
        """Keeps the first `columns` columns of every row, or changes none."""
        # The row that is furthest beyond its reserve goes first, so a refusal comes first.
        for row in sorted(self.rows, key=lambda r: r.sequence.rewindable - r.tokens_from(columns)):
            row.sequence.rewind(row.tokens_from(columns))
            del row.padding[bisect_left(row.padding, columns) :]
