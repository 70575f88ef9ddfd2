"""The handle of a tree of drafts, while a SinkwellCache verifies it."""

import operator
from collections.abc import Iterable
from typing import SupportsIndex

import torch

from ..._core import Sequence, Step
from ..._errors import ArgumentError, StateError, shown
from ..._limits import listed
from .history import Marks


class Drafts:
    """A tree of drafts, from `SinkwellCache.drafts`."""

    def __init__(self, step: Step, sequence: Sequence) -> None:
        # Dropped when the block ends, or a variable that outlives it would hold the pages.
        self._open: tuple[Step, Sequence] | None = (step, sequence)
        self._positions = torch.from_numpy(step.positions)[None]
        self._marks: Marks | None = None
        self._path: list[int] = []

    @property
    def positions(self) -> torch.Tensor:
        """[1, nodes] on the host: the cached length plus each node's depth."""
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
