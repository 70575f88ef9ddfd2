"""Where a model's parts are, and what they take."""

import inspect
from functools import lru_cache
from typing import Any

import torch

from transformers import PreTrainedModel

from ..._errors import ArgumentError

# transformers has called the argument both.
CACHE_ARGUMENTS = ("cache", "past_key_values")
CONTEXT_LENGTHS = ("max_position_embeddings", "max_target_positions", "max_seq_len")


def without_head(model: Any) -> Any:
    """The outermost part that returns hidden states. It may have towers for images and sound."""
    # Llama 4 names a base model that it does not have.
    base = _part(model, model.base_model_prefix, "model") or model
    # A head calls past the base model to a `decoder`, and so does a model with an encoder.
    decoder = _part(base, "decoder")
    return base if decoder is None else without_head(decoder)


def text_stack(model: Any) -> Any:
    """The part that has the layers of text, and their rotary embedding."""
    decoder = without_head(model)
    inner = _part(decoder, "language_model", "text_model")
    return decoder if inner is None else without_head(inner)


def _part(model: Any, *names: str) -> Any:
    parts = (model._modules.get(name) for name in names)
    return next((part for part in parts if isinstance(part, PreTrainedModel)), None)


def text_config(config: Any) -> Any:
    """The settings of the decoder, which may be part of a larger model. It may be a copy."""
    return config.get_text_config(decoder=True)


def context_length(config: Any) -> int | None:
    lengths = (getattr(text_config(config), name, None) for name in CONTEXT_LENGTHS)
    return next((length for length in lengths if length and length > 0), None)


def has_position_axes(decoder: Any) -> bool:
    """Whether the tokens of an image have positions in time, height and width."""
    return hasattr(type(decoder), "get_rope_index")


def parameters_of(module: torch.nn.Module) -> tuple[str, ...]:
    """The names that its `forward` takes."""
    forward = vars(module).get("forward")
    while forward is not None and not inspect.ismethod(forward) and hasattr(forward, "__wrapped__"):
        forward = forward.__wrapped__
    if forward is None or inspect.ismethod(forward):
        return _parameters(type(module).forward if forward is None else forward.__func__)[1:]
    return tuple(inspect.signature(forward).parameters)


@lru_cache(64)
def _parameters(function: Any) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


def cache_argument(module: torch.nn.Module) -> str:
    """The name that the installed release prefers."""
    for name in filter(parameters_of(module).__contains__, CACHE_ARGUMENTS):
        return name
    stack = text_stack(module)
    if stack is not module and parameters_of(module)[-1] == "kwargs":
        return cache_argument(stack)
    raise ArgumentError(
        f"SinkwellCache: the forward of this {type(module).__name__} takes no cache. "
        "If it has been replaced, give the replacement the same signature, with functools.wraps."
    )
