"""Reads the whole text from the arguments with which `generate` begins, in each of its modes."""

from typing import Any

import torch

from .._chunks.inputs import PER_TOKEN, checked_text
from .._model.transfers import on_host
from .._text.align import Text


def is_whole_text(ids: torch.Tensor, generation_config: Any, arguments: dict[str, Any]) -> bool:
    """That the caller gives only new tokens is known by a mask that covers more."""
    embeddings, mask = arguments.get("inputs_embeds"), arguments.get("attention_mask")
    # `generate` drops a mask that hides nothing.
    covered = getattr(generation_config, "_mask_length", -1) if mask is None else mask.shape[1]
    return bool(covered == (ids if embeddings is None else embeddings).shape[1])


def text_to_prefill(
    ids: torch.Tensor, generation_config: Any, arguments: dict[str, Any], embeds_types: bool
) -> Text | None:
    if not is_whole_text(ids, generation_config, arguments):
        return None
    given = {name: arguments.get(name) for name in (*PER_TOKEN, "attention_mask")}
    if given["inputs_embeds"] is None:
        given["input_ids"] = ids
    return Text(*checked_text("generate", given, embeds_types))


def text_fed_again(arguments: dict[str, Any], embeds_types: bool) -> Text:
    """The speculative modes begin with a forward of the whole text, whatever the cache holds.

    These are the arguments of the model with its head, because only there does `logits_to_keep`
    tell which outputs are wanted, and a token that is skipped has none.
    """
    given = {name: arguments.get(name) for name in (*PER_TOKEN, "attention_mask")}
    return Text(*checked_text("SinkwellCache", given, embeds_types), arguments["logits_to_keep"])


def without_columns(arguments: dict[str, Any], columns: int) -> dict[str, Any]:
    rest = {
        name: arguments[name][:, columns:] for name in PER_TOKEN if arguments.get(name) is not None
    }
    return arguments | rest | {"position_ids": arguments["position_ids"][..., columns:]}


def starts_over(arguments: dict[str, Any]) -> bool:
    """Whether the input's first column is the text's. Malformed inputs are the decoder's affair."""
    tokens, positions, mask = map(arguments.get, ("input_ids", "position_ids", "attention_mask"))
    tokens = arguments.get("inputs_embeds") if tokens is None else tokens
    if not (isinstance(tokens, torch.Tensor) and isinstance(positions, torch.Tensor)):
        return False
    positions = positions[0] if positions.ndim == 3 and len(positions) else positions
    if positions.ndim != 2 or positions.shape != tokens.shape[:2] or not positions.numel():
        return False
    if mask is None:
        return bool((on_host(positions)[:, :1] == 0).all())
    return bool(getattr(mask, "shape", None) == positions.shape)
