"""Keeps PyTorch from silently computing gradients that leave attention out."""

from collections.abc import Iterable
from typing import Any

import torch

from ._errors import ArgumentError, StateError


class _NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        ctx.mark_dirty(result)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        raise StateError("sinkwell has no backward pass. Train with another attention.")


def forbid_backward(result: torch.Tensor, sources: Iterable[object]) -> None:
    """If autograd is following any of `sources`, a backward pass through `result` will raise."""
    if torch.is_grad_enabled():
        followed = [s for s in sources if isinstance(s, torch.Tensor) and s.requires_grad]
        if followed:
            _NoBackward.apply(result, *followed)


def note_overwrite(name: str, out: torch.Tensor) -> None:
    """Lets autograd notice, if it has saved `out` for some other operation."""
    if out.requires_grad:
        raise ArgumentError(f"{name} requires a gradient, and would be overwritten. Detach it.")
    if not out.is_inference():
        torch.autograd.graph.increment_version(out)
