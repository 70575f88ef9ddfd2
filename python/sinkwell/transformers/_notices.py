"""Tells a SinkwellCache what transformers has no hook for, by wrapping three of its methods.

Each is wrapped when it is first needed, and behaves as before with any other cache.
"""

import functools
from collections.abc import Callable
from typing import Any

from transformers import GenerationMixin, PreTrainedModel

from ._takeover import Guest


@functools.cache
def notice_generate() -> None:
    """`generate` cuts off as many tokens as a cache has seen, before the cache can compare them."""
    _precede(GenerationMixin, "_prepare_cache_for_generation", _before_generating)
    _precede(GenerationMixin, "_prefill", _before_prefill)


@functools.cache
def notice_calls() -> None:
    """A cache from a pickle has no model until one is called with it."""
    _precede(PreTrainedModel, "__call__", _before_call)


def _before_generating(model: Any, config: Any, model_kwargs: Any, *_: Any, **__: Any) -> None:
    if isinstance(cache := model_kwargs.get("cache"), Guest):
        cache._meet(model)
        # Training leaves this default behind. It says not to make a cache, and this one is made.
        if False in (model.generation_config.use_cache, getattr(model.config, "use_cache", None)):
            config.use_cache = True


def _before_prefill(
    model: Any, input_ids: Any, generation_config: Any, model_kwargs: Any, *_: Any, **__: Any
) -> None:
    # A draft model's cache is cropped to the text after each round.
    if isinstance(cache := model_kwargs.get("cache"), Guest) and not generation_config.is_assistant:
        cache._prefill(model, input_ids, generation_config, model_kwargs)


def _before_call(model: Any, /, *args: Any, **kwargs: Any) -> None:
    for argument in (*args, *kwargs.values()):
        if isinstance(argument, Guest):
            argument._meet(model)


def _precede(owner: type, name: str, first: Callable[..., None]) -> None:
    stock = getattr(owner, name)

    @functools.wraps(stock)
    def both(*args: Any, **kwargs: Any) -> Any:
        first(*args, **kwargs)
        return stock(*args, **kwargs)

    setattr(owner, name, both)
