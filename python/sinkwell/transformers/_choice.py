"""Chooses the attention for one call of a model, and changes nothing in the model.

Each layer asks its config for the name of an attention. The config's property answers with the
choice of the context that asks, so other threads, and calls after an interrupt, never see it.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from transformers import PreTrainedConfig

from .._interrupts import ending_with

_Result = TypeVar("_Result")

_chosen: ContextVar[tuple[object, str | None]] = ContextVar("chosen", default=(None, None))
# torch.compile cannot follow a ContextVar, so it is read only while some call has made a choice.
_calls: set[int] = set()


def with_attention(config: Any, name: str | None, call: Callable[[], _Result]) -> _Result:
    """Runs `call` in a context of its own, where `config` names this attention, or else its own."""
    _let_configs_ask()
    context = copy_context()

    def run() -> _Result:
        _calls.add(id(context))
        _chosen.set((config, name))
        return call()

    return ending_with(lambda: _calls.discard(id(context)), lambda: context.run(run))


def may_be_chosen() -> bool:
    return len(_calls) > 0


@functools.cache
def _let_configs_ask() -> None:
    stock = vars(PreTrainedConfig)["_attn_implementation"]
    own = stock.fget

    def attention(config: object) -> Any:
        asker, name = _chosen.get() if may_be_chosen() else (None, None)
        return name if name and asker is config else own(config)

    PreTrainedConfig._attn_implementation = stock.getter(attention)  # type: ignore[method-assign]
