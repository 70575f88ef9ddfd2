"""A call that PyTorch runs. Unlike one of a program, it can stop halfway, or meet new weights."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from .._errors import ArgumentError, StateError, shown
from ..transformers._model.function import function_of
from ..transformers._model.layout import decoder_of

# A ring's memory starts with three words that say which tokens it holds.
HEAD_BYTES = 24


def _first_position(positions: object) -> int:
    if not isinstance(positions, torch.Tensor) or positions.ndim != 1 or not len(positions):
        raise ArgumentError(
            f"cache_position is {shown(positions)}, but must be a tensor with one axis, and each "
            "token's position."
        )
    return int(positions[0])


def run_guarded(rings: Any, positions: object, call: Callable[[], Any]) -> Any:
    """If `call` raises, even KeyboardInterrupt, the RingModel holds what it did."""
    is_new_text = _first_position(positions) == 0
    then = rings._function
    # A copy of the module has the same weights, but counts the writes to them afresh.
    now = replace(function_of(decoder_of(rings.model), glance=not is_new_text), live=None)
    if not is_new_text and then and (difference := then.difference(now)):
        raise StateError(
            f"The text so far was read by the model as it was before: {difference}. "
            "Begin again at position 0."
        )
    # A ring has room for a chunk beside its window. Only a new text writes over keys still in use.
    size = None if is_new_text else HEAD_BYTES
    parts = [memory.numpy()[:size] for memory in rings.buffers(recurse=False)]
    before = [part.copy() for part in parts]
    try:
        rings._function = now
        return call()
    except BaseException:
        rings._function = then
        for part, held in zip(parts, before, strict=True):
            part[:] = held
        raise
