"""Finds the rows that `generate` has repeated, for beams or for several return sequences.

They go through the model once, and are then forked.
"""

import math
from typing import Any

import torch

from ..._errors import ArgumentError
from ..._limits import MOST_SEQUENCES
from .._text.batch import Batch
from .cross import ENCODED
from .inputs import PER_TOKEN


def without_repeats(arguments: dict[str, Any], batch: Batch) -> tuple[dict[str, Any], int]:
    """The arguments for one row of each run of equal ones, and the length of the runs."""
    tokens: Any = arguments.get("input_ids")
    tokens = arguments.get("inputs_embeds") if tokens is None else tokens
    held = len(batch.rows) if batch.columns else 0
    # Malformed inputs are for the checks that follow.
    is_matrix = isinstance(tokens, torch.Tensor) and tokens.ndim >= 2
    if not is_matrix or tokens.shape[0] <= max(held, 1) or batch.drafts:
        return arguments, 1
    if (rows := tokens.shape[0]) > MOST_SEQUENCES:
        raise ArgumentError(f"SinkwellCache: the input has more than {MOST_SEQUENCES} rows.")
    tensors = (
        (name, tensor.transpose(0, _row_axis(name, tensor)))
        for name in (*PER_TOKEN, "attention_mask", "position_ids", *ENCODED)
        if isinstance(tensor := arguments.get(name), torch.Tensor) and tensor.ndim >= 2
    )
    by_row = {name: tensor for name, tensor in tensors if len(tensor) == rows}
    run_starts = (
        row
        for row in range(1, rows)
        if not all(torch.equal(tensor[row], tensor[row - 1]) for tensor in by_row.values())
    )
    repeats = math.gcd(rows, *run_starts)
    if held:
        repeats = rows // held if rows % held == 0 and repeats % (rows // held) == 0 else 1
    firsts = {
        name: tensor[::repeats].transpose(0, _row_axis(name, tensor))
        for name, tensor in by_row.items()
    }
    return (arguments | firsts if repeats > 1 else arguments), repeats


def _row_axis(name: str, tensor: torch.Tensor) -> int:
    return int(name == "position_ids" and tensor.ndim == 3)
