"""Tells an input with images or sound from one of text alone."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .._chunks.inputs import OF_TEXT
from .._chunks.intake import Intake

# In these, tokens of type 0 see each other, and positions count from 1.
PREFIX_TYPES = ("paligemma",)


def brings_media(arguments: Mapping[str, Any], intake: Intake) -> bool:
    """Whether the model has to place something among the tokens, or their types may make spans."""
    if not intake.has_towers:
        return False
    is_prefix = intake.config.model_type in PREFIX_TYPES
    types = new_types(arguments).values()
    return has_features(arguments, intake) or any(
        each.shape[-1] > 1 and (is_prefix or each.any()) for each in types
    )


def has_features(arguments: Mapping[str, Any], intake: Intake) -> bool:
    """Sizes and grids may be left over from an earlier input, and say nothing by themselves."""
    return intake.has_towers and any(
        _is_for_towers(name, intake) and _has_numbers(value) for name, value in arguments.items()
    )


def has_all_media(ids: torch.Tensor, arguments: Mapping[str, Any], intake: Intake) -> bool:
    """For a whole text. With a stock cache, callers leave out the images that it has read."""
    if not brings_media(arguments, intake):
        return False
    if not has_features(arguments, intake):
        return not placeholders(ids, intake).any()
    # A tower's sound may be padded, so there can be more.
    return not 0 < _tokens_brought(arguments, intake) < placeholders(ids, intake).sum()


def _tokens_brought(arguments: Mapping[str, Any], intake: Intake) -> int:
    """How many places the features fill, or 0 if that is not known before the towers have run."""
    made = arguments.get("mm_encoder_outputs")
    if isinstance(made, Mapping) and any(made.values()):
        features = tree_leaves([getattr(each, "pooler_output", None) for each in made.values()])
        return sum(each.shape[:-1].numel() for each in features if isinstance(each, torch.Tensor))
    grids = (each for name, each in arguments.items() if name.endswith("_grid_thw"))
    patches = sum(int(each.prod(-1).sum()) for each in grids if each is not None)
    merged = getattr(getattr(intake.config, "vision_config", None), "spatial_merge_size", 0)
    return patches // merged**2 if merged else 0


def placeholders(ids: torch.Tensor, intake: Intake) -> torch.Tensor:
    """Where an id holds the place of an image or of sound."""
    found = torch.zeros_like(ids, dtype=torch.bool)
    for kind in ("image", "video", "audio") if intake.has_towers else ():
        if (place := getattr(intake.config, f"{kind}_token_id", None)) is not None:
            found |= ids == place
    return found


def new_types(arguments: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """`generate` may give the types of cached tokens too."""
    tokens = arguments.get("input_ids")
    tokens = arguments.get("inputs_embeds") if tokens is None else tokens
    columns = tokens.shape[1] if isinstance(tokens, torch.Tensor) and tokens.ndim > 1 else 0
    return {
        name: value[..., -columns:]
        for name, value in arguments.items()
        if _is_type(name) and isinstance(value, torch.Tensor) and value.ndim
    }


def of_text(arguments: Mapping[str, Any], intake: Intake) -> dict[str, Any]:
    """Without what is for the towers."""
    text = {
        name: value
        for name, value in arguments.items()
        if not (intake.has_towers and (_is_type(name) or _is_for_towers(name, intake)))
    }
    if intake.config.model_type in PREFIX_TYPES and text.get("position_ids") is not None:
        text["position_ids"] = text["position_ids"] - 1
    return text


def _is_type(name: str) -> bool:
    return name.endswith("token_type_ids")


def _is_for_towers(name: str, intake: Intake) -> bool:
    return name in intake.parameters and name not in OF_TEXT and name != "logits_to_keep"


def _has_numbers(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        return value.is_floating_point() or value.dtype == torch.uint8
    if isinstance(value, Mapping):
        value = list(value.values())
    return isinstance(value, list | tuple) and any(map(_has_numbers, value))
