"""Puts sinkwell's wrappers around the functions that `_patches.py` lists."""

import functools
from collections.abc import Callable
from typing import Any

from mlx.nn.layers.base import Module

from . import _forward, _patches, _prompts, _stand_ins
from ._layers import all_or_none, is_ours


@functools.cache
def take_over() -> None:
    _patches.ATTENTION.wrap(_stand_ins.attention)
    _patches.TRIM.wrap(_trim)
    _patches.TRIM_IN_GENERATE.wrap(_trim)
    _patches.INSERT_PROMPT.wrap(_prompts.insert_cache)
    _patches.FETCH_PROMPT.wrap(_prompts.fetch_nearest_cache)
    # A cache may be loaded before the module of its model is.
    _patches.NEW_SUBCLASS.replace(classmethod(_init_subclass))
    _guard_models(Module)


def guard_model(model: Any) -> None:
    """For one that is not named as mlx-lm's are, and has no part that is."""
    parts = model.modules() if hasattr(model, "modules") else None
    if parts and all(type(each).__name__ != "Model" for each in parts):
        _patches.FORWARD.wrap(_forward.forward, type(model))


def _init_subclass(kind: type[Module], /, **options: Any) -> None:
    super(Module, kind).__init_subclass__(**options)
    _guard_models(kind)


def _guard_models(kind: type[Module]) -> None:
    """mlx-lm's loader requires that the class of a whole model is named so."""
    if kind.__name__ == "Model" and "__call__" in vars(kind):
        _patches.FORWARD.wrap(_forward.forward, kind)
    for each in kind.__subclasses__():
        _guard_models(each)


def _trim(trim: Callable[..., Any], /, cache: list[Any], num_tokens: int) -> Any:
    change = functools.partial(trim, cache, num_tokens)
    return all_or_none(cache, change) if is_ours(cache) else change()
