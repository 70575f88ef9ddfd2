"""A layer's attention in a step that torch.compile follows, where a tensor stands for the step."""

import itertools
import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ... import _core
from ..._errors import StateError
from ..._layer import Layer
from .._context import OpenChunk
from .._model.transfers import CPU
from .._operators import define
from .._text import joined_pool

_numbers = itertools.count()
_running: "weakref.WeakValueDictionary[int, RunningStep]" = weakref.WeakValueDictionary()


@dataclass
class TracedStep:
    """In the place of a `Step`, while the graph is traced."""

    ticket: Tensor
    layers: list[Layer | None]


@dataclass
class RunningStep:
    """What a ticket stands for, while the graph runs. The graph computes one token for each row."""

    # None if all rows are padding.
    chunk: OpenChunk | None
    # If some rows are padding or repeats: those that are stored, and for each row one of these.
    places: tuple[Tensor, Tensor] | None

    def new_ticket(self) -> Tensor:
        number = next(_numbers)
        _running[number] = self
        return torch.tensor(number, device=CPU)


def running(ticket: Tensor) -> RunningStep:
    if (step := _running.get(int(ticket.item()))) is None:
        raise StateError(
            "SinkwellCache: the cache was used while a compiled forward was running with it. "
            "Give each thread a cache of its own."
        )
    return step


def attention(*, step: Any, layer: int, query: Tensor, **options: Any) -> Tensor:
    """`sinkwell.attention`, which also takes a `TracedStep`."""
    if not isinstance(step, TracedStep):
        return joined_pool.attention(step=step, layer=layer, query=query, **options)
    own: Any = step.layers[layer]
    # After a graph break, this may run outside any graph.
    run = _operator if torch.compiler.is_dynamo_compiling() else _outside_graphs
    out: Tensor = run(step.ticket, layer, own.value_dim or own.head_dim, query, **options)
    return out


def _attend(
    ticket: Tensor,
    layer: int,
    value_dim: int,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
) -> Tensor:
    step = running(ticket)
    if step.chunk is None:
        return query.new_zeros(*query.shape[:2], value_dim)
    if step.places is not None:
        stored = step.places[0]
        query = query[stored]
        key, value = (None if each is None else each[stored] for each in (key, value))
    own = step.chunk.steps.get(layer, step.chunk.step)
    if query.is_cpu and sinks is None and isinstance(own, _core.Step):
        # A graph's tensors are plain ones. To check them would cost half of a short attention.
        out = query.new_empty((*query.shape[:2], value_dim))
        _core.attend(
            own, layer, query, key, value, out, None, scale, softcap, None, None, None, True, None
        )
    else:
        options: dict[str, Any] = {"scale": scale, "softcap": softcap, "sinks": sinks}
        out = joined_pool.attention(
            step=own, layer=layer, query=query, key=key, value=value, **options
        )
    return out if step.places is None else out[step.places[1]]


def _fake(ticket: Tensor, layer: int, value_dim: int, query: Tensor, *_: Any, **__: Any) -> Tensor:
    return query.new_empty(*query.shape[:2], value_dim)


_operator = define("step_attention", _attend, _fake, on_cache=True)
_outside_graphs = torch.compiler.disable(_attend)
