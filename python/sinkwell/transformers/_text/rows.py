"""One row of a batch: a sequence, and what the adapter knows of its text."""

import operator
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from math import inf
from typing import TypeAlias

import safetensors.torch
import torch

from ..._core import Sequence
from ..._errors import ArgumentError
from ..._interrupts import Change
from .history import History, Marks, is_embedding
from .sources import Source

# What one row's recurrent layers remember, by "LAYER.conv.INDEX" and "LAYER.recurrent.INDEX".
# An indexer has its keys in "LAYER.indexed.NAME". If each stands for a group of tokens, then those
# of the unfinished group are in "LAYER.tail.NAME".
State: TypeAlias = dict[str, torch.Tensor]
INDEXED = "indexed"


def can_go_back(state: State) -> bool:
    """Whether it has a row for each token, and nothing else."""
    return all(f".{INDEXED}." in name for name in state)


def changes_among(shifts: list[int], before: int, length: int) -> tuple[tuple[int, int], ...]:
    """A row's `shifts`, from the shift after each token that follows the first `length`."""
    steps = enumerate(pairwise([before, *shifts]), length + 1)
    return tuple((start, new) for start, (old, new) in steps if new != old)


@dataclass
class Row:
    sequence: Sequence
    # The columns that were padding, in order.
    padding: list[int] = field(default_factory=list)
    history: History = field(default_factory=History)
    # Forks share it, so it is replaced and never written to.
    state: State = field(default_factory=dict)
    # Where an image has positions on several axes, those of later tokens are shifted. Each pair is
    # a length of the text, and the shift from there on. It is replaced and never written to.
    shifts: tuple[tuple[int, int], ...] = ()
    # What its cross-attention reads.
    source: Source | None = None

    @property
    def shift(self) -> int:
        return self.shifts[-1][1] if self.shifts else 0

    @property
    def columns(self) -> int:
        return self.sequence.length + len(self.padding)

    def require_no_source(self, call: str) -> None:
        if self.source:
            raise ArgumentError(
                f"{call}: a text that was read with an encoder's output cannot leave its cache."
            )

    def has_embeddings(self, places: torch.Tensor, first: int) -> bool:
        """Whether it may have read any of these columns, from `first` on, as other than an id."""
        columns = (places[first : self.columns].nonzero()[:, 0] + first).tolist()
        recent, forgotten = self.history.recent, self.history.digested
        tokens = [token - forgotten for token in map(self.tokens_before, columns)]
        marks = [recent[token] if token >= 0 else -1 for token in tokens if token < len(recent)]
        return bool(is_embedding(torch.tensor(marks, device=places.device)).any())

    def tokens_before(self, column: int) -> int:
        return column - bisect_left(self.padding, column)

    def shared_columns(self, marks: torch.Tensor, is_token: torch.Tensor) -> int | None:
        """How many first columns a text has too, padding and all. None if that is forgotten."""
        tokens = self.history.shared_with(marks[is_token])
        if tokens is None:
            return None
        padded_otherwise = set(self.padding) ^ set((~is_token).nonzero()[:, 0].tolist())
        other_token = is_token.nonzero()[tokens : tokens + 1, 0].tolist()
        return min(len(marks), *padded_otherwise, *other_token, self.columns)

    def state_bytes(self) -> bytes:
        """Its state, as `safetensors.torch.load` reads it."""
        tensors = {name: tensor.contiguous().cpu() for name, tensor in self.state.items()}
        return safetensors.torch.save(tensors)

    def fork(self) -> "Row":
        own = self.sequence.fork(), self.padding.copy(), self.history.copy()
        return replace(self, sequence=own[0], padding=own[1], history=own[2])

    def extension(self, marks: Marks, row: int, is_token: list[bool]) -> list[Change]:
        """What notes the columns of one row of `marks`, together with the commit of its tokens."""
        tokens = [column for column, kept in enumerate(is_token) if kept]
        padding = [column for column, kept in enumerate(is_token, self.columns) if not kept]
        return [*self.history.extension(marks, row, tokens), partial(self.padding.extend, padding)]

    def shifting(self, shifts: list[int]) -> list[Change]:
        """What notes the shift after each new token, together with their commit."""
        new = changes_among(shifts, self.shift, self.sequence.length)
        return [partial(setattr, self, "shifts", self.shifts + new)] if new else []

    def truncation(self, columns: int) -> list[Change]:
        """What forgets the later columns, together with the rewind of their tokens."""
        tokens = self.tokens_before(columns)
        is_cut = tokens < self.sequence.length
        state = {name: keys[:tokens] if is_cut else keys for name, keys in self.state.items()}
        return [
            *self.history.truncation(tokens),
            partial(setattr, self, "state", state if tokens else {}),
            partial(
                setattr, self, "shifts", self.shifts[: bisect_right(self.shifts, (tokens, inf))]
            ),
            partial(operator.delitem, self.padding, slice(columns - tokens, None)),
        ]

    def compact(self) -> None:
        self.history.compact(self.sequence.rewindable)
