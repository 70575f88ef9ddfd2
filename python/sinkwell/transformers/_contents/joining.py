"""Puts the rows of several batches into one, and takes them apart again. Rows are only forked."""

from dataclasses import replace

from ..._errors import ArgumentError
from .._model.rope import RopeBorder
from .._text.batch import Batch
from .._text.joined_pool import home_of, joined
from .._text.rows import Row


def join_batches(batches: list[Batch], border: RopeBorder | None) -> Batch:
    """Shorter rows get padding on the left. A batch without rows brings an empty one."""
    first = batches[0]
    function = next((batch.function for batch in batches if batch.columns), None)
    for number, batch in enumerate(batches):
        batch.require_no_tree("join")
        if (batch.pool.layers, batch.pool.devices) != (first.pool.layers, first.pool.devices):
            raise ArgumentError(
                f"join: cache {number} has other layers than cache 0, or other devices. "
                "Make all with the same window, sink_tokens, streaming and storage."
            )
        if difference := function and batch.difference(function):
            raise ArgumentError(
                f"join: cache {number} has read its text with another model than an earlier one: "
                f"{difference}."
            )
    _require_same_rope("join", [_longest(batch) for batch in batches], border)
    columns = max(batch.columns for batch in batches)
    forks = [
        (batch.pool, row.fork())
        for batch in batches
        for row in batch.rows or [Row(batch.pool.new_sequence())]
    ]
    pool, sequences = joined(home_of(pool, row.sequence) for pool, row in forks)
    rows = [
        replace(row, sequence=sequence, padding=_padding(row, columns - row.columns))
        for (_, row), sequence in zip(forks, sequences, strict=True)
    ]
    return Batch(pool, first.packs, rows, function)


def split_batch(batch: Batch, border: RopeBorder | None) -> list[Batch]:
    """Each row without its padding, in the pool that has its pages."""
    batch.require_no_tree("split")
    _require_same_rope("split", [row.sequence.length for row in batch.rows], border)

    def alone(row: Row) -> Batch:
        pool, sequence = home_of(batch.pool, row.sequence)
        return Batch(
            pool, batch.packs, [replace(row, sequence=sequence, padding=[])], batch.function
        )

    return [alone(row.fork()) for row in batch.rows]


def _longest(batch: Batch) -> int:
    return max((row.sequence.length for row in batch.rows), default=0)


def _padding(row: Row, added: int) -> list[int]:
    return [*range(added), *(column + added for column in row.padding)]


def _require_same_rope(call: str, lengths: list[int], border: RopeBorder | None) -> None:
    """Such a RoPE picks its frequencies for all rows by the longest."""
    longest = max(lengths, default=0)
    for length in lengths:
        if border and 0 < length < longest and not border.agrees(length, longest):
            raise ArgumentError(
                f"{call}: this model's RoPE has other frequencies for a text of {length:,} tokens "
                f"than for one of {longest:,}, and a batch has only one set. Read the texts afresh."
            )
