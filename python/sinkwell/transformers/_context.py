"""What only the running call of a model sees: its attention, and the chunk that is open.

Nothing in the model changes. Each layer asks its config for the name of an attention, and the
config's property answers with the choice of the context that asks. So other threads, and calls
after an interrupt, never see it.
"""

import functools
from collections.abc import Callable, Mapping
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from transformers.cache_utils import Cache as HostCache

from .._core import Step
from .._errors import StateError
from .._interrupts import ending_with
from ._patches import ATTENTION_NAME

NAME = "sinkwell"

_Result = TypeVar("_Result")

_chosen: ContextVar[tuple[object, str | None]] = ContextVar("chosen", default=(None, None))
# torch.compile cannot follow a ContextVar, so it is read only while some call has made a choice.
_calls: set[int] = set()
# Whether this thread's latest call of a decoder that has a SinkwellCache used streaming positions.
streamed: ContextVar[bool] = ContextVar("streamed", default=False)


def with_attention(config: Any, name: str | None, call: Callable[[], _Result]) -> _Result:
    """Runs `call` in a context of its own, where `config` names this attention, or else its own."""
    _let_configs_ask()
    context = copy_context()

    def run() -> _Result:
        _calls.add(id(context))
        _chosen.set((config, name))
        return call()

    return ending_with(lambda: _calls.discard(id(context)), lambda: context.run(run))


@functools.cache
def _let_configs_ask() -> None:
    ATTENTION_NAME.wrap(_attention_of)


def _attention_of(own: Callable[[object], Any], config: object) -> Any:
    asker, name = _chosen.get() if len(_calls) > 0 else (None, None)
    return name if name and asker is config else own(config)


@dataclass
class OpenChunk:
    """One chunk on its way through the decoder. Its cells hold the step's tokens in order."""

    step: Step
    # Whether sinkwell rotates queries and keys in the model's place.
    rotates: bool
    # The largest position of the whole input that the chunk is part of.
    last_position: int
    # The layers that cache a latent, and expand it to keys and values before they attend.
    latents: frozenset[int] = frozenset()
    # For each layer that stores nothing, the layer whose keys and values it reads.
    owners: Mapping[int, int] = field(default_factory=dict)
    # Each layer's step, in place of `step`, if the layers lie on several devices.
    steps: Mapping[int, Step] = field(default_factory=dict)
    # The keys and values that the owners have stored.
    shared: dict[int, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict)
    # The layer, keys and values of an update that attention has not consumed yet.
    pending: tuple[int, torch.Tensor, torch.Tensor] | None = None
    # Takes the next call of attention, if the model has just fetched the keys of cross-attention.
    crossing: Callable[..., torch.Tensor] | None = None
    # The layers in which the tokens of a span do not see later ones.
    without_spans: frozenset[int] = frozenset()
    # These two are as in a `Profile`.
    spells_out: bool = False
    changes_keys: bool = False
    # Takes the place of attention in a probe.
    watch: Any = None


class ChunkCache(HostCache):
    """What a decoder is given inside a chunk."""


open_chunk: ContextVar[OpenChunk | None] = ContextVar("open_chunk", default=None)


def within(chunk: OpenChunk | None, call: Callable[[], _Result]) -> _Result:
    """Runs `call` in a context of its own, where this chunk is open, or none."""
    context = copy_context()
    context.run(open_chunk.set, chunk)
    return context.run(call)


def seen_chunk() -> OpenChunk | None:
    """For hooks that stay on the model, which torch.compile must be able to follow."""
    return open_chunk.get() if len(_calls) > 0 else None


def current_chunk() -> OpenChunk:
    chunk = open_chunk.get()
    if chunk is None:
        raise StateError(
            f'attn_implementation="{NAME}" and SinkwellCache only work together. '
            "Pass cache=SinkwellCache(model), made for this very model."
        )
    return chunk
