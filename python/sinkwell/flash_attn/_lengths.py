"""Reads the tensors that hold a number, or a row of numbers, for each sequence."""

from collections.abc import Set
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._errors import ArgumentError

INTEGERS = (torch.int32, torch.int64)


class Spans(NamedTuple):
    """Each sequence's rows of a tensor whose batch and token axes are taken as one."""

    starts: list[int]
    counts: list[int]

    def owners(self) -> NDArray[np.int64]:
        """For each token of each span in turn, its sequence."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def indices(self) -> NDArray[np.int64]:
        """For each token of each span in turn, its index in the span."""
        counts = np.array(self.counts, np.int64)
        firsts = np.repeat(counts.cumsum() - counts, counts)
        indices: NDArray[np.int64] = np.arange(len(firsts)) - firsts
        return indices

    def rows(self) -> NDArray[np.int64]:
        """For each token of each span in turn, its row."""
        return np.array(self.starts, np.int64)[self.owners()] + self.indices()


def read_signed(name: str, tensor: Tensor, count: int) -> list[int]:
    """`count` integers. A tensor with no axes stands for all of them."""
    if tensor.dtype not in INTEGERS or tensor.shape not in ((count,), ()):
        raise ArgumentError(
            f"{name} is {tensor.dtype} of shape {list(tensor.shape)}, "
            f"but must be int32 or int64 of shape [{count}]."
        )
    return tensor.tolist() if tensor.ndim else [int(tensor)] * count


def zeroed(values: list[int], padding: Set[int]) -> list[int]:
    return [0 if i in padding else value for i, value in enumerate(values)] if padding else values


def read_integers(
    name: str, tensor: Tensor, count: int, padding: Set[int] = frozenset()
) -> list[int]:
    """`count` integers, none negative. Those of `padding` may be anything, and are read as 0."""
    values = zeroed(read_signed(name, tensor, count), padding)
    if values and min(values) < 0:
        index = values.index(min(values))
        raise ArgumentError(f"{name}[{index}] is {values[index]}, but must not be negative.")
    return values


def check_at_most(name: str, values: list[int], limits: list[int], what: str) -> None:
    """`what` describes the limit, which takes the place of its {}."""
    for index, (value, limit) in enumerate(zip(values, limits, strict=True)):
        if value > limit:
            raise ArgumentError(f"{name}[{index}] is {value}, but {what.format(limit)}.")


def read_offsets(name: str, offsets: Tensor, batch: int | None = None) -> Spans:
    if batch is None:
        batch = max(offsets.numel() - 1, 0)
    edges = read_integers(name, torch.atleast_1d(offsets), batch + 1)
    counts = [end - start for start, end in pairwise(edges)]
    if counts and min(counts) < 0:
        index = counts.index(min(counts))
        raise ArgumentError(
            f"{name} falls from {edges[index]} to {edges[index + 1]} at index {index + 1}, but "
            "offsets must not decrease. Pass the running sum of the lengths, from 0."
        )
    return Spans(edges[:-1], counts)


def read_spans(
    name: str, tensor: Tensor, offsets_name: str, offsets: Tensor | None, batch: int | None = None
) -> Spans:
    """Of a ragged tensor with its offsets, or of a dense batch without."""
    if offsets is None:
        rows, length = tensor.shape[:2]
        if batch is not None and rows != batch:
            raise ArgumentError(f"{name} has {rows} sequences, but q has {batch}.")
        return Spans([row * length for row in range(rows)], [length] * rows)
    spans = read_offsets(offsets_name, offsets, batch)
    end = spans.starts[-1] + spans.counts[-1] if spans.starts else 0
    if end > tensor.shape[0]:
        raise ArgumentError(
            f"{offsets_name} ends at {end}, but {name} has {tensor.shape[0]} tokens."
        )
    return spans


def check_factors(name: str, tensor: Tensor, batch: int, heads: int) -> None:
    if not tensor.is_floating_point() and tensor.ndim > 0:
        raise ArgumentError(f"{name} is {tensor.dtype}, but must be float32.")
    if tensor.numel() != 1 and tensor.shape not in ((batch, heads), (1, heads), (heads,)):
        raise ArgumentError(
            f"{name} has shape {list(tensor.shape)}, but must have [{batch}, {heads}] or [{heads}]."
        )


def read_factors(name: str, tensor: Tensor | None, batch: int, heads: int) -> NDArray[Any] | None:
    """Float32 [batch, heads], from that shape, from [heads] or from one number."""
    if tensor is None:
        return None
    check_factors(name, tensor, batch, heads)
    factors = tensor.float().numpy(force=True)
    factors = factors.reshape(()) if factors.size == 1 else factors
    return np.ascontiguousarray(np.broadcast_to(factors, (batch, heads)))
