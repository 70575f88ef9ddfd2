"""Reads the whole text from the arguments with which `generate` begins, in each of its modes."""

from typing import Any

import torch

from .._chunks.inputs import PER_TOKEN, checked_text
from .._model.transfers import on_host
from .._text.align import Text


def text_to_prefill(
    ids: torch.Tensor, generation_config: Any, arguments: dict[str, Any], model_type: str
) -> Text | None:
    """None if the caller gives only new tokens, which is known by a mask that covers more."""
    given = {name: arguments.get(name) for name in (*PER_TOKEN, "attention_mask")}
    if given["inputs_embeds"] is None:
        given["input_ids"] = ids
    columns = (ids if given["inputs_embeds"] is None else given["inputs_embeds"]).shape[1]
    mask = given["attention_mask"]
    # `generate` drops a mask that hides nothing.
    covered = getattr(generation_config, "_mask_length", -1) if mask is None else mask.shape[1]
    return Text(*checked_text("generate", given, model_type)) if covered == columns else None


def text_fed_again(arguments: dict[str, Any], model_type: str) -> Text | None:
    """The speculative modes begin with a forward of the whole text, whatever the cache holds.

    These are the arguments of the model with its head, because only there does `logits_to_keep`
    tell which outputs are wanted, and a token that is skipped has none.
    """
    given = {name: arguments.get(name) for name in (*PER_TOKEN, "attention_mask")}
    if not _starts_over(given, arguments.get("position_ids")):
        return None
    return Text(*checked_text("SinkwellCache", given, model_type), arguments["logits_to_keep"])


def without_columns(arguments: dict[str, Any], columns: int) -> dict[str, Any]:
    cut = [name for name in (*PER_TOKEN, "position_ids") if arguments.get(name) is not None]
    return arguments | {name: arguments[name][:, columns:] for name in cut}


def _starts_over(given: dict[str, Any], positions: Any) -> bool:
    """Whether the input's first column is the text's. Malformed inputs are the decoder's affair."""
    tokens = given["inputs_embeds"] if given["input_ids"] is None else given["input_ids"]
    if not (isinstance(tokens, torch.Tensor) and isinstance(positions, torch.Tensor)):
        return False
    if positions.ndim != 2 or positions.shape != tokens.shape[:2] or not positions.numel():
        return False
    if given["attention_mask"] is None:
        return bool((on_host(positions)[:, :1] == 0).all())
    return bool(getattr(given["attention_mask"], "shape", None) == positions.shape)
