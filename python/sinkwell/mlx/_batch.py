"""One layer's cache for mlx-lm's continuous batching: a cache for each row, and no padding."""

import copy
from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import mlx.core as mx

from .._errors import ArgumentError
from ._cache import LayerCache
from ._stand_ins import Keys, Mask, Values


class BatchCache:
    """What `merge` returns. `BatchGenerator` calls these methods."""

    # mlx-lm evaluates this after each chunk, and nothing here is lazy.
    state = ()

    def __init__(self, rows: Iterable[LayerCache]) -> None:
        self.rows = tuple(map(copy.copy, rows))
        # While prompts are padded on the right: the length that each row has at its own end.
        self._ends: tuple[int, ...] | None = None

    @property
    def offset(self) -> mx.array:
        return mx.array([row.offset for row in self.rows])

    @property
    def nbytes(self) -> int:
        return sum(row.nbytes for row in self.rows)

    def size(self) -> int:
        return max((row.size() for row in self.rows), default=0)

    def empty(self) -> bool:
        return all(row.empty() for row in self.rows)

    def is_trimmable(self) -> bool:
        return False

    def prepare(
        self, *, lengths: list[int], right_padding: object = None, left_padding: object = None
    ) -> None:
        if left_padding is not None:
            raise ArgumentError(
                "prepare: sinkwell's caches take no left_padding. Pad on the right."
            )
        self._ends = tuple(row.offset + n for row, n in zip(self.rows, lengths, strict=True))

    def finalize(self) -> None:
        self._ends = None

    def filter(self, batch_indices: Iterable[int]) -> None:
        self.rows = tuple(copy.copy(self.rows[int(i)]) for i in batch_indices)

    def extend(self, other: Self) -> None:
        if not isinstance(other, BatchCache):
            raise mixed_batch(other)
        self.rows += tuple(map(copy.copy, other.rows))

    def extract(self, idx: int) -> LayerCache:
        return copy.copy(self.rows[idx])

    def make_mask(
        self,
        N: int,  # noqa: N803
        window_size: int | None = None,
        return_array: bool = False,
    ) -> Mask:
        return Mask(tuple(row.offset for row in self.rows), window_size)

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple[Keys, Values]:
        batch, _, count, _ = keys.shape
        if batch != len(self.rows):
            raise ArgumentError(f"keys have {batch} rows, but this batch has {len(self.rows)}.")
        parts = []
        for i, row in enumerate(self.rows):
            own = count if self._ends is None else min(count, self._ends[i] - row.offset)
            new = (each[i : i + 1, :, :own] for each in (keys, values))
            parts.append(row.update_and_fetch(*new)[0] if own else None)
        fetched = Keys(keys, Values(values), partial(_attend, parts))
        return fetched, fetched.values


def _attend(
    parts: list[Keys | None], queries: mx.array, keys: Keys, *, mask: object = None, **options: Any
) -> mx.array:
    out = mx.zeros((*queries.shape[:3], keys.values.new.shape[3]), queries.dtype)
    for i, part in enumerate(parts):
        if part is not None:
            own = slice(i, i + 1), slice(None), slice(part.new.shape[2])
            rule = Mask(mask.offsets[own[0]], mask.window_size) if isinstance(mask, Mask) else mask
            out[own] = part.attend(queries[own], part, mask=rule, **options)
    return out


def mixed_batch(other: object) -> ArgumentError:
    return ArgumentError(
        f"a batch has both sinkwell's caches and a {type(other).__name__}. Give every prompt a "
        "cache from sinkwell.mlx.make_prompt_cache."
    )
