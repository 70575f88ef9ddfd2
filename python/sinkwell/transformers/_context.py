"""What only the running call of a model sees: its attention, and the chunk that is open.

Nothing in the model changes. Each layer asks its config for the name of an attention, and the
config's property answers with the choice of the context that asks. So other threads, and calls
after an interrupt, never see it.

torch.compile cannot follow a ContextVar. So it is read only while its thread has made a choice, and
a step that is being compiled keeps its chunk in the thread itself.
"""

import functools
import threading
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
# Whether this thread's latest call of a decoder that has a SinkwellCache used streaming positions.
streamed: ContextVar[bool] = ContextVar("streamed", default=False)


class _Thread(threading.local):
    def __init__(self) -> None:
        # Whether a call of `with_attention` is running.
        self.has_chosen = False
        # The config and the chunk of a call of `within_traced`.
        self.traced: tuple[object, OpenChunk] | None = None


_thread = _Thread()


def with_attention(config: Any, name: str | None, call: Callable[[], _Result]) -> _Result:
    """Runs `call` in a context of its own, where `config` names this attention, or else its own."""
    let_configs_ask()
    context, own = copy_context(), vars(_thread)

    def run() -> _Result:
        own.update(has_chosen=True, traced=None)
        _chosen.set((config, name))
        return call()

    return ending_with(functools.partial(own.update, own.copy()), lambda: context.run(run))


@functools.cache
def let_configs_ask() -> None:
    ATTENTION_NAME.wrap(_attention_of)


def _attention_of(own: Callable[[object], Any], config: object) -> Any:
    if _thread.traced is not None:
        return NAME if _thread.traced[0] is config else own(config)
    asker, name = _chosen.get() if _thread.has_chosen else (None, None)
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


def within_traced(config: Any, chunk: OpenChunk, call: Callable[[], _Result]) -> _Result:
    """`with_attention` and `within` in one, which torch.compile can follow."""
    before = _thread.traced

    def run() -> _Result:
        _thread.traced = (config, chunk)
        return call()

    def restore() -> None:
        _thread.traced = before

    return ending_with(restore, run)


def seen_chunk() -> OpenChunk | None:
    """The open chunk. torch.compile can follow this, unless an uncompiled call opened it."""
    if _thread.traced is not None:
        return _thread.traced[1]
    return open_chunk.get() if _thread.has_chosen else None


def current_chunk() -> OpenChunk:
    chunk = seen_chunk()
    if chunk is None:
        raise StateError(
            "A SinkwellCache works only in a call of the model that it was made for. "
            "Pass cache=SinkwellCache(model), made for this very model."
        )
    return chunk
