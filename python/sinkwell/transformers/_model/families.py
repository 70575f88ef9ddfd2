"""What a config does not say: how a model's code uses positions, and where its parts are."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch

from transformers import PreTrainedModel

from ..._errors import ArgumentError


@dataclass(frozen=True)
class Family:
    # Whether a token depends on the others only through attention and `position_ids`, so that
    # the rows of a batch, or the nodes of a tree, can go through the model as one row.
    packs: bool = True
    # Why sinkwell cannot rotate in the model's place. It follows the model's type in a sentence.
    cannot_stream: str | None = None


# Each is tested against its own eager attention, and with streaming positions if it has them.
FAMILIES = {
    **dict.fromkeys(("llama", "mistral", "ministral", "mixtral", "phi3", "smollm3"), Family()),
    **dict.fromkeys(("qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "gpt_oss"), Family()),
    **dict.fromkeys(("gemma2", "gemma3", "gemma3_text", "gemma3n", "gemma3n_text"), Family()),
    "deepseek_v3": Family(cannot_stream="stores its rotated channels inside its latent"),
    "gpt2": Family(cannot_stream="has learned positions"),
    "llama4_text": Family(packs=False, cannot_stream="scales its queries by their position"),
    "qwen3_next": Family(packs=False),
}
# Any other model is compared with its own attention before it is used.
UNTESTED = Family(packs=False, cannot_stream="is not among the types whose RoPE is known")
LEARNED_POSITIONS = ("gpt2", "opt")
# transformers has called the argument both.
CACHE_ARGUMENTS = ("cache", "past_key_values")


def without_head(model: Any) -> Any:
    """The outermost part that returns hidden states. It may have towers for images and sound."""
    # Llama 4 names a base model that it does not have.
    base = getattr(model, "model", model) if model.base_model is model else model.base_model
    # OPT's head calls past its base model.
    return getattr(base, "decoder", base) if base.config.model_type == "opt" else base


def text_stack(model: Any) -> Any:
    """The part that has the layers of text, and their rotary embedding."""
    decoder = without_head(model)
    inner = getattr(decoder, "language_model", None)
    return without_head(inner) if isinstance(inner, PreTrainedModel) else decoder


def family_of(model: Any) -> Family:
    decoder = without_head(model)
    # A model that brings code of its own may do anything under a known name.
    is_stock = type(decoder).__module__.startswith("transformers.models.")
    return FAMILIES.get(decoder.config.model_type, UNTESTED) if is_stock else UNTESTED


def cache_argument(module: torch.nn.Module) -> str:
    """The name that the installed release prefers."""
    parameters = inspect.signature(module.forward).parameters
    for name in filter(parameters.__contains__, CACHE_ARGUMENTS):
        return name
    raise ArgumentError(
        f"SinkwellCache: the forward of this {type(module).__name__} takes no cache. "
        "If it has been replaced, give the replacement the same signature, with functools.wraps."
    )
