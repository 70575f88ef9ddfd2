"""The random tensors that every contender is given."""

import copy
from dataclasses import replace
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .workloads import Workload

Floats = NDArray[np.float32]

# A longer history repeats itself. That makes no difference to its cost.
LONGEST_PERIOD = 16_384
LARGEST_PAGE = 128


@lru_cache(maxsize=1)
def _history(tokens: int, kv_heads: int, head_dim: int) -> Floats:
    return np.random.default_rng(0).standard_normal((2, tokens, kv_heads, head_dim), np.float32)


class Inputs:
    """Unit normal float32, as [tokens, heads, dim].

    Attributes:
        query, key, value: The new tokens of all sequences, one sequence after another.
        past_key, past_value: Every sequence's position p before those is row p modulo their length.
        sinks: A logit for each head, for the workloads that have them.
    """

    def __init__(self, work: Workload, longest: int, cold_bytes: int) -> None:
        """Workloads of one shape share a history when they are told the same `longest`."""
        random = np.random.default_rng(1)
        tokens = work.queries * len(work.keys)
        period = min(-(-longest // LARGEST_PAGE) * LARGEST_PAGE, LONGEST_PERIOD)
        self.work = work
        self._cold_bytes = cold_bytes
        self.query = random.standard_normal((tokens, work.heads, work.head_dim), np.float32)
        self.key, self.value = random.standard_normal(
            (2, tokens, work.kv_heads, work.head_dim), np.float32
        )
        self.past_key, self.past_value = _history(period, work.kv_heads, work.head_dim)
        if work.values_in_keys:
            self.value = self.key[..., : work.value_dim]
            self.past_value = self.past_key[..., : work.value_dim]
        # Large enough to take a good part of the weight, so that ignoring them shows.
        logits = random.standard_normal(work.heads) + np.log(max(work.spans))
        self.sinks = logits.astype(np.float32) if work.sinks else None

    def copies(self, size: int) -> int:
        """How many caches of `size` bytes to cycle through."""
        return -(-self._cold_bytes // size) if self.work.cold else 1

    def seen_history(self) -> tuple[Floats, Floats]:
        """Keys and values from `first_seen` on, for the longest span. Others hold a prefix.

        A sequence's new tokens are to be written over the last rows of its span.
        """
        positions = np.arange(self.work.first_seen, max(self.work.keys))
        return (
            self.past_key.take(positions, 0, mode="wrap"),
            self.past_value.take(positions, 0, mode="wrap"),
        )

    def with_equal_widths(self) -> Self:
        """Values in keys become the whole key. The leading channels of the output stay the same."""
        wide = copy.copy(self)
        if self.work.values_in_keys:
            wide.work = replace(self.work, values_in_keys=self.work.head_dim)
            wide.value, wide.past_value = self.key, self.past_key
        return wide

    def rows(self, sequence: int) -> slice:
        return slice(sequence * self.work.queries, (sequence + 1) * self.work.queries)
