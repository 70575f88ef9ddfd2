"""Gives a SinkwellCache its say in `generate`, which behaves as before with any other cache."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from transformers import GenerationMixin

from ..._errors import ArgumentError
from .._context import streamed
from .._media.reading import keeping_deltas
from .._model.parts import has_position_axes, without_head
from .._model.rope import changing_rope_type, rotaries_of
from .._patches import CALL, PHI3_INPUTS, POSITION_AXES, PREFILL, PREPARE_CACHE
from .._takeover import Guest
from .places import keep_on_host

Stock = Callable[..., Any]


@functools.cache
def notice_generate() -> None:
    PREPARE_CACHE.wrap(_prepare_cache)
    PREFILL.wrap(_prefill)
    logging.getLogger("transformers.generation.stopping_criteria").addFilter(_is_true)


@functools.cache
def notice_calls() -> None:
    CALL.wrap(_call)


def notice_model(model: Any) -> None:
    if has_position_axes(without_head(model)) and POSITION_AXES.name in dir(type(model)):
        POSITION_AXES.wrap(_positions, type(model))
    _notice_dropped_caches(model)


def _notice_dropped_caches(model: Any) -> None:
    """Phi-3 drops the cache when the text outgrows `original_max_position_embeddings`.

    It means to read all again with the frequencies for long texts, and would go on with a stock
    cache without a word.
    """
    if model.config.model_type != "phi3" or not model.can_generate():
        return
    if PHI3_INPUTS.name in vars(model):
        PHI3_INPUTS.wrap(functools.partial(_inputs_with_cache, model), model)
    else:
        PHI3_INPUTS.wrap(_prepare_inputs, type(model))


def _prepare_cache(
    stock: Stock, model: Any, generation_config: Any, model_kwargs: Any, *args: Any, **kwargs: Any
) -> Any:
    if isinstance(cache := model_kwargs.get("cache"), Guest):
        cache._meet(model)
        keep_on_host(model_kwargs)
        # Every key depends on the encoder's input, which is seldom the same twice.
        if model.config.is_encoder_decoder and not generation_config.is_assistant:
            cache.reset()
        # Training leaves this default behind. It says not to make a cache, and this one is made.
        if False in (model.generation_config.use_cache, getattr(model.config, "use_cache", None)):
            generation_config.use_cache = True
    return stock(model, generation_config, model_kwargs, *args, **kwargs)


def _prefill(
    stock: Stock,
    model: Any,
    input_ids: Any,
    generation_config: Any,
    model_kwargs: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    # A draft model's cache is cropped to the text after each round.
    if isinstance(cache := model_kwargs.get("cache"), Guest) and not generation_config.is_assistant:
        cache._prefill(model, input_ids, generation_config, model_kwargs)
    return stock(model, input_ids, generation_config, model_kwargs, *args, **kwargs)


def _positions(stock: Stock, model: Any, inputs_tensor: Any, model_kwargs: Any) -> Any:
    """The model would shift them by what it remembers of its last image, from whichever cache."""
    if not isinstance(cache := model_kwargs.get("cache"), Guest):
        return stock(model, inputs_tensor, model_kwargs)
    cache._meet(model)
    mask = model_kwargs.get("attention_mask")
    is_whole = mask is None or mask.shape[1] == inputs_tensor.shape[1]
    if is_whole and cache._brings_all_media(inputs_tensor, model_kwargs):
        afresh = functools.partial(stock, model, inputs_tensor, model_kwargs | {"cache": None})
        return keeping_deltas(without_head(model), afresh)
    # `generate` is about to drop the grids, from which alone the positions could be made later.
    if any(model_kwargs.get(name) is not None for name in ("pixel_values", "pixel_values_videos")):
        raise ArgumentError(
            "generate: to place a new image, this model needs the whole text with all its images."
        )
    return GenerationMixin._prepare_position_ids_for_generation(model, inputs_tensor, model_kwargs)


def _call(stock: Stock, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    for argument in (*args, *kwargs.values()):
        if isinstance(argument, Guest):
            argument._meet(model)
    return stock(model, *args, **kwargs)


def _prepare_inputs(stock: Stock, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _inputs_with_cache(model, functools.partial(stock, model), *args, **kwargs)


def _inputs_with_cache(model: Any, own: Stock, /, input_ids: Any, *args: Any, **kwargs: Any) -> Any:
    inputs = own(input_ids, *args, **kwargs)
    cache = kwargs.get("cache")
    if not isinstance(cache, Guest) or inputs.get("cache") is cache:
        return inputs
    positions = kwargs.get("position_ids")
    is_whole = positions is None or not positions[..., 0].any()
    if changing_rope_type(*rotaries_of(model)) and is_whole:
        cache.reset()
        return inputs | {"cache": cache}
    # The frequencies stay as they are, and so the cached keys stay right.
    return GenerationMixin.prepare_inputs_for_generation(model, input_ids, **kwargs)


def _is_true(record: logging.LogRecord) -> bool:
    """The warning about the context length is wrong with streaming positions."""
    return not (streamed.get() and "predefined maximum length" in record.getMessage())
