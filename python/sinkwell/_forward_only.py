"""Refuses a backward pass in a way that torch.compile can follow, unlike `_autograd`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._errors import StateError


@torch.library.custom_op("sinkwell::forward_only", mutates_args=())
def _forward_only(result: Tensor, source: Tensor) -> Tensor:
    return result.clone()


# The refusal is an operator too: a compiler traces the backward pass even if it never runs.
@torch.library.custom_op("sinkwell::refuse_backward", mutates_args=())
def _refuse_backward(gradient: Tensor) -> Tensor:
    raise StateError("sinkwell has no backward pass. Train with another attention.")


_forward_only.register_fake(lambda result, source: torch.empty_like(result))
_forward_only.register_autograd(lambda context, gradient: (None, _refuse_backward(gradient)))
_refuse_backward.register_fake(lambda gradient: gradient.new_empty((), dtype=torch.float32))


def forward_only(result: Tensor, sources: Sequence[Tensor | None]) -> Tensor:
    """`result`, tied to those of `sources` that autograd follows by a backward pass that raises."""
    if not torch.is_grad_enabled():
        return result
    corners = [
        source[(slice(0, 1),) * source.ndim].float().sum()
        for source in sources
        if source is not None and source.requires_grad
    ]
    return _forward_only(result, torch.stack(corners).sum()) if corners else result
