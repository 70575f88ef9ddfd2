"""The functions that transformers calls inside a layer.

The cache's `update` stores nothing: it notes the new keys and values and hands them back. The
attention function then checks that they arrive untouched, and appends and attends in one call.
"""

from collections.abc import Callable, Mapping
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from transformers import AttentionInterface, AttentionMaskInterface

from .._attention import attention
from .._core import Step
from .._errors import ArgumentError, StateError
from ._choice import may_be_chosen
from ._latent import attend_to_latent

NAME = "sinkwell"

_Result = TypeVar("_Result")


@dataclass
class OpenChunk:
    """One chunk on its way through the decoder. Its cells hold the step's tokens in order."""

    step: Step
    # Whether sinkwell rotates queries and keys in the model's place.
    rotates: bool
    # The largest position of the whole input that the chunk is part of.
    last_position: int
    # Whether the model caches a latent, and expands it to keys and values before it attends.
    has_latent: bool = False
    # For each layer that stores nothing, the layer whose keys and values it reads.
    owners: Mapping[int, int] = field(default_factory=dict)
    # The keys and values that those owners have stored.
    shared: dict[int, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict)
    # The layer, keys and values of an update that attention has not consumed yet.
    pending: tuple[int, torch.Tensor, torch.Tensor] | None = None


open_chunk: ContextVar[OpenChunk | None] = ContextVar("open_chunk", default=None)


def within(chunk: OpenChunk | None, call: Callable[[], _Result]) -> _Result:
    """Runs `call` in a context of its own, where this chunk is open, or none."""
    context = copy_context()
    context.run(open_chunk.set, chunk)
    return context.run(call)


def seen_chunk() -> OpenChunk | None:
    """For hooks that stay on the model, which torch.compile must be able to follow."""
    return open_chunk.get() if may_be_chosen() else None


def current_chunk() -> OpenChunk:
    chunk = open_chunk.get()
    if chunk is None:
        raise StateError(
            f'attn_implementation="{NAME}" and SinkwellCache only work together. '
            "Pass cache=SinkwellCache(model), made for this very model."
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
    sinkwell_requests: Callable[..., torch.Tensor] | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Tensors are [rows, heads, tokens, dim]. The window is the cache layer's, not a keyword's."""
    if dropout:
        raise ArgumentError("sinkwell has no attention dropout. Call model.eval().")
    call: dict[str, Any] = {"scale": scaling, "softcap": softcap, "sinks": s_aux}
    if sinkwell_requests is not None:  # continuous batching
        return sinkwell_requests(*map(by_token, (query, key, value)), **call)[None], None
    chunk = current_chunk()
    call["step"] = chunk.step
    pending, chunk.pending = chunk.pending, None
    if pending is None:
        layer: Any = getattr(module, "layer_idx", None)
        _require_same(module, key, value, chunk.shared.get(chunk.owners.get(layer, -1)))
        out = attention(layer=layer, query=by_token(query), **call)
    elif chunk.has_latent:
        latent, rotated = map(by_token, pending[1:])
        out = attend_to_latent(module, by_token(query), latent, rotated, layer=pending[0], **call)
    else:
        layer = pending[0]
        _require_same(module, key, value, pending[1:])
        if layer in chunk.owners.values():
            chunk.shared[layer] = key, value
        out = attention(
            layer=layer, query=by_token(query), key=by_token(key), value=by_token(value), **call
        )
    rows, heads, tokens = query.shape[:3]
    return out.view(rows, tokens, heads, -1), None


def by_token(states: torch.Tensor) -> torch.Tensor:
    """[rows, heads, tokens, dim] as [rows x tokens, heads, dim]."""
    return states.squeeze(2) if states.shape[2] == 1 else states.transpose(1, 2).flatten(0, 1)


def _require_same(
    module: torch.nn.Module, key: object, value: object, cached: tuple[object, object] | None
) -> None:
    if cached is None or cached[0] is not key or cached[1] is not value:
        raise StateError(
            f"{type(module).__name__} does not attend over the keys and values that it caches, "
            "which sinkwell does not handle."
        )


def make_mask(**_: Any) -> None:
    """There is nothing to mask: padding has been taken out, and the cache knows the rule."""
    current_chunk()


def register() -> None:
    AttentionInterface.register(NAME, attend)
    AttentionMaskInterface.register(NAME, make_mask)
