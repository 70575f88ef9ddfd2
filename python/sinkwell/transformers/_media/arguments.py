"""Tells an input with images or sound from one of text alone."""

from collections.abc import Mapping
from typing import Any

import torch

from .._chunks.inputs import OF_TEXT
from .._chunks.intake import Intake

# In these, tokens of type 0 see each other.
PREFIX_TYPES = ("paligemma",)


def brings_media(arguments: Mapping[str, Any], intake: Intake) -> bool:
    """Sizes and grids may be left over from an earlier input, and say nothing by themselves."""
    if not intake.has_towers:
        return False
    for name, value in arguments.items():
        if _is_type(name) and isinstance(value, torch.Tensor):
            is_prefix = intake.config.model_type in PREFIX_TYPES
            if value.ndim and value.shape[-1] > 1 and (is_prefix or value.any()):
                return True
        elif name in intake.parameters and name not in OF_TEXT and _has_numbers(value):
            return True
    return False


def of_text(arguments: Mapping[str, Any], intake: Intake) -> dict[str, Any]:
    """Without what is for the towers."""
    return {
        name: value
        for name, value in arguments.items()
        if not (intake.has_towers and (_is_type(name) or _is_for_towers(name, intake)))
    }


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
