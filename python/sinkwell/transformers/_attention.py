"""The functions that transformers calls inside a layer.

The cache's `update` stores nothing: it notes the new keys and values and hands them back. The
attention function then checks that they arrive untouched, and appends and attends in one call.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch

from transformers import AttentionInterface, AttentionMaskInterface

from .._attention import attention
from .._core import Step
from .._errors import ArgumentError, StateError

NAME = "sinkwell"


@dataclass
class OpenChunk:
    """One chunk on its way through the decoder, with all its sequences packed into one row."""

    step: Step
    # Whether sinkwell rotates queries and keys in the model's place.
    rotates: bool
    # The largest position of the whole input that the chunk is part of.
    last_position: int
    # The layer, keys and values of an update that attention has not consumed yet.
    pending: tuple[int, torch.Tensor, torch.Tensor] | None = None


open_chunk: ContextVar[OpenChunk | None] = ContextVar("open_chunk", default=None)


@contextmanager
def opened(chunk: OpenChunk) -> Iterator[None]:
    token = open_chunk.set(chunk)
    try:
        yield
    finally:
        open_chunk.reset(token)


def current_chunk() -> OpenChunk:
    chunk = open_chunk.get()
    if chunk is None:
        raise StateError(
            f'attn_implementation="{NAME}" and SinkwellCache only work together. '
            "Pass past_key_values=SinkwellCache(model), made for this very model."
        )
    return chunk


def note_update(layer: int, key: torch.Tensor, value: torch.Tensor) -> None:
    chunk = current_chunk()
    if chunk.pending is not None:
        raise StateError(
            f"Layer {chunk.pending[0]} updated the cache but did not call sinkwell's attention. "
            "Models with attention code of their own are not handled."
        )
    chunk.pending = (layer, key, value)


def attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: object,
    *,
    scaling: float | None = None,
    dropout: float = 0.0,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Tensors are [1, heads, tokens, dim]. The window is the cache layer's, not a keyword's."""
    chunk = current_chunk()
    pending, chunk.pending = chunk.pending, None
    if pending is None or pending[1] is not key or pending[2] is not value:
        raise StateError(
            f"{type(module).__name__} does not attend over the keys and values that it caches, "
            "which sinkwell does not handle."
        )
    if dropout:
        raise ArgumentError("sinkwell has no attention dropout. Call model.eval().")
    out = attention(
        step=chunk.step,
        layer=pending[0],
        query=query[0].transpose(0, 1),
        key=key[0].transpose(0, 1),
        value=value[0].transpose(0, 1),
        scale=scaling,
        softcap=softcap,
        sinks=s_aux,
    )
    return out[None], None


def make_mask(**_: Any) -> None:
    """There is nothing to mask: padding has been taken out, and the cache knows the rule."""
    current_chunk()


def register() -> None:
    AttentionInterface.register(NAME, attend)
    AttentionMaskInterface.register(NAME, make_mask)
