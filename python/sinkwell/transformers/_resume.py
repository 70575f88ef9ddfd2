"""Takes off an input the tokens that the cache already holds.

On a warm cache, transformers' speculative modes begin by feeding the whole text again. This works
on the arguments of the model with its head, because only there does `logits_to_keep` tell which
outputs are wanted, and a token that is skipped has none.
"""

from typing import Any

import torch

from .._errors import ArgumentError
from ._batch import Batch
from ._history import marks_of
from ._inputs import PER_TOKEN, per_token_of


def without_held_tokens(arguments: dict[str, Any], batch: Batch, config: Any) -> dict[str, Any]:
    given = {name: value for name, value in arguments.items() if value is not None}
    wanted, held = given.get("logits_to_keep"), batch.columns
    if not (held and isinstance(wanted, int) and wanted and _starts_over(given)):
        return arguments
    if "input_ids" not in given or given.get("output_hidden_states", config.output_hidden_states):
        raise ArgumentError(
            "SinkwellCache: this call feeds the cached text again, which does not work with "
            "inputs_embeds or output_hidden_states. Use a new cache, or no drafts."
        )
    marks = marks_of(per_token_of(given, config))
    if marks.shape[1] - wanted < held:
        raise ArgumentError(
            f"SinkwellCache: the input starts the text over and asks for logits from token "
            f"{marks.shape[1] - wanted}, but the cache has seen {held}. Give the whole text so "
            "far and at least one new token, and no prefill_chunk_size. "
            "For another text, use a new cache."
        )
    is_token = given.get("attention_mask", torch.ones_like(marks)) != 0
    if not batch.holds(marks[:, :held], is_token[:, :held]):
        raise ArgumentError(
            f"SinkwellCache: the input does not begin with the {held} token ids that the cache "
            "has seen. For another text, or an edited one, use a new cache."
        )
    cut = given.keys() & {*PER_TOKEN, "position_ids"}
    return arguments | {name: given[name][:, held:] for name in cut}


def _starts_over(given: dict[str, Any]) -> bool:
    """Whether the input's first column is the text's. Malformed inputs are the decoder's affair."""
    tokens = given.get("input_ids", given.get("inputs_embeds"))
    positions, mask = given.get("position_ids"), given.get("attention_mask")
    if tokens is None or positions is None or positions.shape != tokens.shape[:2]:
        return False
    if mask is None:
        return bool((positions[:, :1] == 0).all())
    return bool(getattr(mask, "shape", None) == positions.shape)
