"""The functions of MLX and mlx-lm that sinkwell wraps, once, when its first cache is made.

Nothing is switched back and forth, and each wrapper passes calls with other caches straight on.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx_lm.models import cache as stock

from . import _forward, _prompts, _stand_ins
from ._layers import all_or_none, is_ours


@functools.cache
def take_over() -> None:
    _wrap(mx.fast, "scaled_dot_product_attention", _stand_ins.attention)
    _wrap(stock.LRUPromptCache, "insert_cache", _prompts.insert_cache)
    _wrap(stock.LRUPromptCache, "fetch_nearest_cache", _prompts.fetch_nearest_cache)
    for module in (stock, importlib.import_module("mlx_lm.generate")):
        _wrap(module, "trim_prompt_cache", _trim)
    # A cache may be loaded before the module of its model is.
    Module.__init_subclass__ = classmethod(_init_subclass)  # type: ignore[assignment,method-assign]
    _guard_models(Module)


def guard_model(model: Any) -> None:
    """For one that is not named as mlx-lm's are, and has no part that is."""
    parts = model.modules() if hasattr(model, "modules") else None
    if parts and all(type(each).__name__ != "Model" for each in parts):
        _wrap(type(model), "__call__", _forward.forward)


def _init_subclass(kind: type[Module], /, **options: Any) -> None:
    super(Module, kind).__init_subclass__(**options)
    _guard_models(kind)


def _guard_models(kind: type[Module]) -> None:
    """mlx-lm's loader requires that the class of a whole model is named so."""
    if kind.__name__ == "Model" and "__call__" in vars(kind):
        _wrap(kind, "__call__", _forward.forward)
    for each in kind.__subclasses__():
        _guard_models(each)


def _trim(trim: Callable[..., Any], /, cache: list[Any], num_tokens: int) -> Any:
    change = functools.partial(trim, cache, num_tokens)
    return all_or_none(cache, change) if is_ours(cache) else change()


def _wrap(owner: object, name: str, around: Callable[..., Any]) -> None:
    """`around` gets the function that it replaces, and then the arguments."""
    inner = getattr(owner, name)
    if getattr(inner, "_sinkwell", None) is around:
        return

    @functools.wraps(inner)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(inner, *args, **kwargs)

    vars(wrapper)["_sinkwell"] = around
    setattr(owner, name, wrapper)
