"""A call that PyTorch runs by itself. Unlike one of a program, it can stop between two layers."""

from collections.abc import Callable
from typing import Any

import torch

from .._errors import ArgumentError, shown

# A ring's memory starts with three words that say which tokens it holds.
HEAD_BYTES = 24


def first_position(positions: object) -> int:
    if not isinstance(positions, torch.Tensor) or positions.ndim != 1 or not len(positions):
        raise ArgumentError(
            f"cache_position is {shown(positions)}, but must be a tensor with one axis, and each "
            "token's position."
        )
    return int(positions[0])


def all_or_none(memories: list[torch.Tensor], position: int, call: Callable[[], Any]) -> Any:
    """If `call` raises, even KeyboardInterrupt, every ring holds what it did."""
    # A ring has room for a chunk beside its window. Only a new text writes over keys still in use.
    parts = [memory[:HEAD_BYTES] if position else memory for memory in memories]
    before = [part.numpy().copy() for part in parts]
    try:
        return call()
    except BaseException:
        for part, held in zip(parts, before, strict=True):
            part.numpy()[:] = held
        raise
