"""Where each token of an input stands, and the check of what the caller says about that."""

from dataclasses import dataclass
from typing import Any

import torch

from ..._errors import ArgumentError, shown
from .._model.transfers import CPU
from .._text.batch import Batch

# Time, height and width. `generate` puts the text's own positions before them.
AXES = 3


@dataclass
class Positions:
    """Tensors are on the host, and begin with [rows, columns]."""

    in_text: torch.Tensor
    # What the model is given. It may have a last dimension for the axes.
    for_model: torch.Tensor
    # By how much a token after each would be shifted, if that has been given.
    shifts: torch.Tensor | None = None

    def __getitem__(self, index: Any) -> "Positions":
        shifts = None if self.shifts is None else self.shifts[index]
        return Positions(self.in_text[index], self.for_model[index], shifts)


def checked_mask(
    mask: Any, shape: tuple[int, int], seen: int, lengths: torch.Tensor
) -> torch.Tensor:
    """Where the input is not padding."""
    if mask is None:
        return torch.ones(shape, dtype=torch.bool, device=CPU)
    expected = [shape[0], seen + shape[1]]
    if (found := list(mask.shape)) != expected:
        raise ArgumentError(
            f"SinkwellCache: attention_mask is {found}, but must be a padding mask of shape "
            f"{expected}: {seen} columns that the cache has seen, and {shape[1]} new ones. "
            "For another text, call align or reset first."
        )
    is_token: torch.Tensor = mask != 0
    if not torch.equal(is_token[:, :seen].sum(1), lengths):
        raise ArgumentError(
            "SinkwellCache: attention_mask changes the padding of earlier columns. "
            "Tokens cannot be hidden once they are cached."
        )
    return is_token[:, seen:]


def checked_positions(
    given: dict[str, Any], batch: Batch, lengths: torch.Tensor, is_token: torch.Tensor
) -> Positions:
    in_text, ids = _in_text(batch, lengths, is_token), given.get("position_ids")
    if "cache_position" in given:
        _check_columns(given["cache_position"], batch.columns, is_token.shape[1])
    if ids is not None and ids.ndim == 3:
        if len(ids) not in (1, AXES, AXES + 1):
            raise _wrong_shape(ids, in_text)
        if len(ids) > AXES:
            _check_ids(ids[0], in_text, is_token)
        _check_shape(ids[0], in_text)
        return on_axes(ids, in_text, is_token)
    if ids is not None:
        _check_ids(ids, in_text, is_token)
    if batch.columns and any(row.shifts for row in batch.rows):
        return Positions(in_text, in_text + shifts_of(batch)[:, None])
    return Positions(in_text, in_text)


def shifts_of(batch: Batch) -> torch.Tensor:
    return torch.tensor([row.shift for row in batch.rows] if batch.columns else [0], device=CPU)


def on_axes(ids: torch.Tensor, in_text: torch.Tensor, is_token: torch.Tensor) -> Positions:
    """`ids` is [axes, rows, columns]. A later token comes after the largest position so far."""
    axes = ids[-AXES:].expand(AXES, *in_text.shape).permute(1, 2, 0)
    largest = (axes.amax(2) * is_token).cummax(1).values
    return Positions(in_text, axes, largest - in_text)


def _in_text(batch: Batch, lengths: torch.Tensor, is_token: torch.Tensor) -> torch.Tensor:
    if batch.drafts is None:
        return (lengths[:, None] + is_token.cumsum(1) - 1).clamp(min=0)
    positions = batch.drafts.positions
    if is_token.shape != positions.shape or not is_token.all():
        raise ArgumentError(
            f"SinkwellCache: the input is {list(is_token.shape)}, but the open tree needs "
            f"{list(positions.shape)}: a token for each node, and no padding."
        )
    return positions


def _check_shape(given: torch.Tensor, expected: torch.Tensor) -> None:
    rows, columns = expected.shape
    if given.shape not in ((columns,), (1, columns), (rows, columns)):
        raise _wrong_shape(given, expected)


def _wrong_shape(given: torch.Tensor, expected: torch.Tensor) -> ArgumentError:
    return ArgumentError(
        f"SinkwellCache: position_ids has shape {list(given.shape)}, "
        f"but the input is {list(expected.shape)}."
    )


def _check_ids(given: torch.Tensor, expected: torch.Tensor, is_token: torch.Tensor) -> None:
    _check_shape(given, expected)
    given = given.expand_as(expected)
    for row, column in ((given != expected) & is_token).nonzero()[:1].tolist():
        raise ArgumentError(
            f"SinkwellCache: position_ids puts a token of row {row} at {int(given[row, column])}, "
            f"but it comes at {int(expected[row, column])}. Each input must continue the cached "
            "text by at least one token, padded on the left only. "
            "For another text, call align or reset first."
        )


def _check_columns(given: torch.Tensor, seen: int, columns: int) -> None:
    expected = torch.arange(seen, seen + columns, device=CPU)
    if given.shape != (columns,) or (given != expected).any():
        raise ArgumentError(
            f"SinkwellCache: cache_position is {shown(given)}, but must count from {seen} to "
            f"{seen + columns - 1}: the input's columns, after those that the cache has seen."
        )
